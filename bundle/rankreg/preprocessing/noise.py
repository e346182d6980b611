"""How noisy a scan is."""

import numpy as np
from torch import Tensor

_ENOUGH_VOXELS = 2**16


def noise_sigma(values: Tensor, coarse_axis: int = 0) -> float:
    """The standard deviation of white noise in (z, y, x), from the median finest diagonal detail within slices."""
    slices = np.moveaxis(values.detach().cpu().numpy(), coarse_axis, 0)
    slices = slices[:: max(slices.size // _ENOUGH_VOXELS, 1)]
    detail = np.abs(slices[:, :-1:2, :-1:2] - slices[:, 1::2, :-1:2] - slices[:, :-1:2, 1::2] + slices[:, 1::2, 1::2])
    detail = np.sort(detail[detail > 0])  # flat padding says nothing about the noise
    return float(detail[len(detail) // 2]) / 2 / 0.6745 if detail.size else 0.0
