"""The smooth shading that MR coils lay over an image: a gain whose logarithm is quadratic along each axis.

Volumes are (1, 1, z, y, x), with zero at the scanner's own zero.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from rankreg.ops import filters

_CELLS = 6  # along each axis; a fit sees the root mean square of each
_EMPTY = 0.1  # of the bright cells' value; darker ones are air, and say nothing of the shading
_NOISE_POWER = 4  # times the measured variance; few voxels of air have more


def bias_corrected(values: Tensor, noise: float) -> Tensor:
    """The volume over its gain. That takes up some anatomy too, which local contrast does not miss."""
    weights, fitted = _fit(above_noise(values, noise), np.ones(1))
    z, y, x = (
        torch.from_numpy(_powers(side) @ weights[2 * axis : 2 * axis + 2]).to(values)
        for axis, side in enumerate(values.shape[2:])
    )
    return (z[:, None, None] + y[:, None] + x).clamp_(fitted.min(), fitted.max()).neg_().exp_() * values


def above_noise(values: Tensor, noise: float) -> Tensor:
    """Magnitudes with the power of that noise taken off. Noisy air would otherwise pass for dimly lit tissue."""
    return (values.square() - _NOISE_POWER * noise**2).clamp_min_(0).sqrt_()


def bias_between(first: Tensor, second: Tensor) -> float:
    """By what factor the gain between two aligned volumes varies across them."""
    return float(np.exp(np.ptp(_fit(torch.cat([first, second]), np.array([1, -1]))[1])))


def _fit(volumes: Tensor, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the powers that best give a signed sum of the volumes' logarithms, and their values in tissue."""
    cells = tuple(min(side, _CELLS) for side in volumes.shape[2:])
    levels = filters.resize(tuple(volumes.shape[2:]), cells)(volumes.square()).sqrt().flatten(1).cpu().numpy()
    tissue = (levels > _EMPTY * np.sort(levels)[:, [int(0.9 * levels.shape[1])]]).all(0)
    terms = _terms(cells)[tissue]
    if len(terms) < 2 * terms.shape[1]:
        return np.zeros(6), np.zeros(1)
    weights = np.linalg.lstsq(terms, signs @ np.log(levels[:, tissue]), rcond=1e-6)[0][1:]
    return weights, terms[:, 1:] @ weights


def _powers(side: int) -> np.ndarray:
    place = (2 * np.arange(side) + 1) / side - 1
    return np.stack([place, place**2], 1)


@functools.cache
def _terms(cells: tuple[int, ...]) -> np.ndarray:
    index = np.indices(cells).reshape(3, -1)
    powers = (_powers(side)[along] for side, along in zip(cells, index, strict=True))
    return np.hstack([np.ones((index.shape[1], 1)), *powers])
