"""What an image's values say about it: its useful range and its background."""

import numpy as np
from torch import Tensor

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


def background_of(values: Tensor) -> float:
    """The value of empty space: zero, or the foot of the range where that is lower, as air is in CT."""
    return min(useful_range(values)[0], 0.0)
