"""Where a scan shows the body, and where it shows nothing at all."""

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.grid import Box
from rankreg.geometry.intensity import spread_sample
from rankreg.ops import filters

_LEAST_BLANK = 0.03  # of the voxels
_ABRUPT, _ABRUPT_SHARE = 0.4, 0.1  # of the tissue's usual contrast with the blank; and of the blank's edge
_DIMMEST_TISSUE = 0.15  # of the range; where most voxels that are not blank are dimmer, they are the air's noise
_NEARLY_BLANK, _LEAST_SURROUNDINGS = 0.05, 0.35  # of the range, which an interpolator's ringing keeps to; of the voxels
_FLAT, _FLAT_SHARE = 0.002, 0.9  # of the range; and of the nearly blank voxels. Air has more noise
_BRIGHT_TISSUE, _FLAT_SHARE_IF_DIM = 0.45, 0.96  # a blurred head has no dark skull either, but is mostly dimmer
_FULL_PLANE, _VARIED = 0.6, 0.1  # of the fullest plane's voxels; their spread, over their contrast with the padding
_FEWEST_PLANES = 4
_DARK_SHARE = 0.05  # of the voxels within the outline. Stripped brains have up to 0.02, and heads from 0.07


def foreground_of(values: Tensor) -> Tensor:
    """1 where a voxel is clearly brighter than air: a third of the way from the darkest values to the mean."""
    sample = spread_sample(values.cpu().numpy())
    dark = np.partition(sample, len(sample) // 20)[len(sample) // 20]
    return (values > float(dark + (sample.mean() - dark) / 3)).to(torch.float32)


def blank_of(values: Tensor) -> Tensor | None:
    """The voxels of (1, 1, z, y, x) that were overwritten with one value, as by skull stripping.

    Air that was set to zero is no such blank: beside it lies more air, or skin that fades in.
    """
    array = values[0, 0].cpu().numpy()
    blank_value = corner_value(array)
    distances = abs(spread_sample(array) - blank_value)
    if _cuts_through_tissue(array, blank_value, distances):
        blank = values == blank_value
    elif _surrounds_solid_tissue(array, blank_value, distances):
        blank = (values - blank_value).abs() < _NEARLY_BLANK
    else:
        return None
    return without_lone_voxels(blank)


def without_padding(values: Tensor) -> Box:
    """The box of (1, 1, z, y, x) that is left without whole planes of one value, as were added to bring it to a size.

    Those about a stripped brain, or in silent air, stay: the first plane beyond them is still nearly empty.
    """
    array = values[0, 0].cpu().numpy()
    blank_value, box = corner_value(array), [slice(0, side) for side in array.shape]
    if not any((array.take(end, axis) == blank_value).all() for axis in range(3) for end in (0, -1)):
        return tuple(box)
    filled = array != blank_value
    for axis, others in enumerate([(1, 2), (0, 2), (0, 1)]):
        counts = np.count_nonzero(filled, others)
        if np.count_nonzero(counts) < _FEWEST_PLANES:
            continue
        first, last = np.flatnonzero(counts)[[0, -1]].tolist()
        starts, ends = (_is_a_cut(array.take(end, axis), blank_value, counts.max()) for end in (first, last))
        box[axis] = slice(first if starts else 0, last + 1 if ends else len(counts))
    return tuple(box)


def _is_a_cut(plane: np.ndarray, blank_value: float, fullest: int) -> bool:
    """Through anatomy. The even face of a block is the object's own, and may be all that there is to match."""
    values = plane[plane != blank_value]
    return len(values) > _FULL_PLANE * fullest and values.std() > _VARIED * abs(values - blank_value).mean()


def corner_value(array: np.ndarray) -> float:
    """That of most corners, if they agree."""
    corners = np.sort(array[tuple(slice(None, None, max(side - 1, 1)) for side in array.shape)], axis=None)
    return float(corners[len(corners) // 2])


def without_lone_voxels(blank: Tensor) -> Tensor:
    """They have the blank's value by chance."""
    return blank & (filters.box(tuple(blank.shape[2:]), 1)(blank.float()) > 0.4)


def _cuts_through_tissue(array: np.ndarray, blank_value: float, distances: np.ndarray) -> bool:
    """`distances` are those of a sample of the voxels from the blank's value."""
    if not _LEAST_BLANK < np.mean(distances == 0) < 1:
        return False
    contrast = np.median(distances[distances > 0])
    beside = np.concatenate([_beside_blank(np.moveaxis(array, axis, 2), blank_value) for axis in (1, 2)])
    abrupt = abs(beside - blank_value) > _ABRUPT * max(contrast, _DIMMEST_TISSUE)
    return bool(beside.size and abrupt.mean() >= _ABRUPT_SHARE)


def _surrounds_solid_tissue(array: np.ndarray, blank_value: float, distances: np.ndarray) -> bool:
    """A stripped brain has a soft edge once it is resampled or smoothed. But unlike a head, it has no dark skull."""
    is_near = distances < _NEARLY_BLANK
    if not _LEAST_SURROUNDINGS < is_near.mean() < 1:
        return False
    contrast = np.median(distances[~is_near])
    least_flat = _FLAT_SHARE if contrast > _BRIGHT_TISSUE else _FLAT_SHARE_IF_DIM
    if np.mean(distances[is_near] < _FLAT) < least_flat:
        return False
    rows = abs(array[::3, ::3] - blank_value)
    bright = rows > contrast / 3
    after_first = np.logical_or.accumulate(bright, -1)
    before_last = np.logical_or.accumulate(bright[..., ::-1], -1)[..., ::-1]
    within = after_first & before_last & (rows > _NEARLY_BLANK / 2)
    return bool(np.count_nonzero(within & ~bright) < _DARK_SHARE * np.count_nonzero(within))


def _beside_blank(array: np.ndarray, blank_value: float) -> np.ndarray:
    """The first value after a run of blank ones, along some of the rows."""
    rows = array[::3, ::3]
    blank = rows == blank_value
    after_run = blank[..., :-3] & blank[..., 1:-2] & blank[..., 2:-1] & ~blank[..., 3:]
    return rows[..., 3:][after_run]
