"""What an image's values say about it: its useful range, its background and its noise."""

import numpy as np
from torch import Tensor

from rankreg.ops import filters

_SAMPLE = 16384  # voxels that a quantile is taken from
_BELOW_AIR_HU = -1100
_PICKS = np.arange(_SAMPLE) + np.arange(_SAMPLE) * 0.6180339887498949 % 1  # never in step with an image's rows


def spread_sample(values: np.ndarray) -> np.ndarray:
    """Values from all over an array."""
    flat = values.reshape(-1)
    return flat if flat.size <= _SAMPLE else flat[(_PICKS * (flat.size / _SAMPLE)).astype(np.intp)]


def useful_range(values: Tensor) -> tuple[float, float]:
    """The 0.5 and 99.5 percentiles of the finite values. The two are equal only if the image is constant."""
    array = values.detach().cpu().numpy()
    low, high = _percentiles(spread_sample(array))
    if low < high:
        return low, high
    # A small object on a flat background: look at every voxel.
    others = array[np.isfinite(array) & (array != low)]
    inner_low, inner_high = _percentiles(spread_sample(others)) if others.size else (low, high)
    return min(low, inner_low), max(high, inner_high)


def _percentiles(sample: np.ndarray) -> tuple[float, float]:
    ordered = np.sort(sample[np.isfinite(sample)])
    if not ordered.size:
        return 0.0, 0.0
    low, high = _ends(ordered)
    rest = ordered[np.searchsorted(ordered, ordered[0], "right") :]
    if low == ordered[0] < _BELOW_AIR_HU and rest.size:
        # Scanners pad CT with a value far below air, such as -3024. It is no part of the range.
        rest_low, rest_high = _ends(rest)
        if rest_low < 0 and 0 < 0.2 * (rest_high - rest_low) < rest_low - low:
            return rest_low, rest_high
    return low, high


def _ends(ordered: np.ndarray) -> tuple[float, float]:
    tail = int(0.005 * len(ordered))
    return float(ordered[tail]), float(ordered[-1 - tail])


def normalised(values: Tensor, bounds: tuple[float, float] | None = None) -> Tensor:
    """The useful range scaled to [0, 1] and clipped. Missing voxels become 0."""
    low, high = bounds or useful_range(values)
    return (values - low).div_(high - low or 1.0).nan_to_num_(0, 0, 0).clamp_(0, 1)


def levelled(volumes: Tensor, sigma_vox: tuple[float, ...], flat: float) -> Tensor:
    """Each channel less its local mean and over its local spread. A variance below `flat` is not amplified."""
    local_mean = filters.gaussian(tuple(volumes.shape[2:]), sigma_vox)
    detail = volumes - local_mean(volumes)
    return detail * (local_mean(detail.square()) + flat).rsqrt()


def background_of(values: Tensor) -> float:
    """The value of empty space: zero, or the foot of the range where that is lower, as air is in CT."""
    return min(useful_range(values)[0], 0.0)


def noise_sigma(values: Tensor, coarse_axis: int = 0) -> float:
    """The standard deviation of white noise in (z, y, x), from the median finest diagonal detail within slices."""
    slices = np.moveaxis(values.detach().cpu().numpy(), coarse_axis, 0)
    slices = slices[:: max(slices.size // (4 * _SAMPLE), 1)]
    detail = np.abs(slices[:, :-1:2, :-1:2] - slices[:, 1::2, :-1:2] - slices[:, :-1:2, 1::2] + slices[:, 1::2, 1::2])
    detail = np.sort(detail[detail > 0])  # flat padding says nothing about the noise
    return float(detail[len(detail) // 2]) / 2 / 0.6745 if detail.size else 0.0
