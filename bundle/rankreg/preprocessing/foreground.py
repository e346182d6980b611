"""Where a scan shows the body, and where it shows nothing at all."""

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.intensity import spread_sample
from rankreg.ops import filters

_LEAST_BLANK = 0.03  # of the voxels
_ABRUPT, _ABRUPT_SHARE = 0.4, 0.1  # of the tissue's usual contrast with the blank; and of the blank's edge
_DIMMEST_TISSUE = 0.15  # of the range; where most voxels that are not blank are dimmer, they are the air's noise


def foreground_of(values: Tensor) -> Tensor:
    """1 where a voxel is clearly brighter than air: a third of the way from the darkest values to the mean."""
    sample = spread_sample(values.cpu().numpy())
    dark = np.partition(sample, len(sample) // 20)[len(sample) // 20]
    return (values > float(dark + (sample.mean() - dark) / 3)).to(torch.float32)


def blank_of(values: Tensor) -> Tensor | None:
    """The voxels of (1, 1, z, y, x) that were overwritten with one value, if their edge cuts through tissue.

    Air that was set to zero is no such blank: beside it lies more air, or skin that fades in.
    """
    array = values[0, 0].cpu().numpy()
    corners = np.sort(array[tuple(slice(None, None, max(side - 1, 1)) for side in array.shape)], axis=None)
    blank_value, sample = corners[len(corners) // 2], spread_sample(array)
    others = sample[sample != blank_value]
    if not _LEAST_BLANK < 1 - len(others) / len(sample) < 1:
        return None
    contrast = np.median(abs(others - blank_value))
    beside = np.concatenate([_beside_blank(np.moveaxis(array, axis, 2), blank_value) for axis in (1, 2)])
    abrupt = abs(beside - blank_value) > _ABRUPT * max(contrast, _DIMMEST_TISSUE)
    if not beside.size or abrupt.mean() < _ABRUPT_SHARE:
        return None
    equal = (values == float(blank_value)).float()
    return equal * filters.box(tuple(values.shape[2:]), 1)(equal) > 0.4  # a lone voxel has that value by chance


def _beside_blank(array: np.ndarray, blank_value: float) -> np.ndarray:
    """The first value after a run of blank ones, along some of the rows."""
    rows = array[::3, ::3]
    blank = rows == blank_value
    after_run = blank[..., :-3] & blank[..., 1:-2] & blank[..., 2:-1] & ~blank[..., 3:]
    return rows[..., 3:][after_run]
