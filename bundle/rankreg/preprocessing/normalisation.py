"""Intensities brought to one scale: over the whole image, or about each voxel."""

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.intensity import spread_sample, useful_range
from rankreg.ops import filters

_BINS, _STEPS_A_BIN = 256, 32
_LEAST_SLOPE = 0.05  # of the mean; rare intensities keep some contrast
_EQUALISING = 0.75  # the power of the histogram; at 1 the air's noise would take most of the range


def normalised(values: Tensor, bounds: tuple[float, float] | None = None) -> Tensor:
    """The useful range scaled to [0, 1] and clipped. Missing voxels become 0."""
    low, high = bounds or useful_range(values)
    return (values - low).div_(high - low or 1.0).nan_to_num_(0, 0, 0).clamp_(0, 1)


def equalised(values: Tensor, counted: Tensor) -> Tensor:
    """Values in [0, 1], stretched where those of `counted` crowd together.

    Soft tissue takes a tenth of a CT's range, and all but the hot spots take a tenth of a PET's.
    """
    bins = (spread_sample(counted.cpu().numpy()) * (_BINS - 1)).astype(np.intp).clip(0, _BINS - 1)
    # The first bin is mostly empty space, and the last holds all that was clipped.
    counts = np.bincount(bins, minlength=_BINS).astype(np.float32)
    counts[0], counts[-1] = min(counts[0], 2 * counts[1] + 1), counts[-2]
    slopes = np.repeat((counts + _LEAST_SLOPE * max(float(counts.mean()), 1)) ** _EQUALISING, _STEPS_A_BIN)
    table = torch.from_numpy(np.cumsum(slopes) / slopes.sum()).to(values)
    steps = (values * ((_BINS - 1) * _STEPS_A_BIN)).int().clamp_(0, len(table) - 1)
    return table.index_select(0, steps.flatten()).view_as(values)


def levelled(volumes: Tensor, sigma_vox: tuple[float, ...], flat: float) -> Tensor:
    """Each channel less its local mean and over its local spread. A variance below `flat` is not amplified."""
    local_mean = filters.gaussian(tuple(volumes.shape[2:]), sigma_vox)
    detail = volumes - local_mean(volumes)
    return detail * (local_mean(detail.square()) + flat).rsqrt()
