"""What an image's values say about it: its useful range and its background."""

import math

import numpy as np
from torch import Tensor

_SAMPLE = 16384  # voxels that a quantile is taken from
_BELOW_AIR_HU, _AIR_HU = -1100, (-1024, -1000)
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
    """The value of empty space: NaN in a masked map, air in CT, the level of a flat surround, and otherwise zero."""
    array = values.detach().cpu().numpy()
    rim = rim_of(array)
    if np.isnan(rim).mean() >= 0.5:
        return math.nan
    low, high = useful_range(values)
    if low == high:  # a constant image has no background, and shows where it reaches
        return 0.0
    if low < 0 and _holds_air(spread_sample(array)):
        return float(np.clip(low, *_AIR_HU))  # noise and padding reach lower
    rim = np.sort(rim[np.isfinite(rim)])
    most = int(0.6 * len(rim))
    if not most:
        return 0.0
    start = int(np.argmin(rim[most:] - rim[:-most]))  # of the narrowest range that holds most of the rim
    first, level, last = rim[[start, start + most // 2, start + most]].tolist()
    is_flat = first == last
    is_flat_under_noise = last < 0 and last - first < 0.05 * (high - low)  # as in a scan that was scaled to z-scores
    is_padding = level < low - 0.2 * (high - low)
    return level if (is_flat or is_flat_under_noise) and not is_padding else 0.0


def rim_of(array: np.ndarray) -> np.ndarray:
    """The values along the edges of the box, which lie farthest from the anatomy, even in a slab."""
    array = array.squeeze()
    ends = [[0, -1]] * array.ndim
    edges = [array[np.ix_(*ends[:axis], range(side), *ends[axis + 1 :])] for axis, side in enumerate(array.shape)]
    return np.concatenate([edge.ravel() for edge in edges] or [array.ravel()])


def _holds_air(sample: np.ndarray) -> bool:
    """In Hounsfield units, air is a peak. A signed map thins out there, or has the same peak on its other side."""

    def share(centre: float) -> float:
        return float(np.mean(abs(sample - centre) < 140))

    return share(-890) > max(0.002, 1.25 * share(-610), 1.25 * share(890))
