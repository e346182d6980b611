"""A trained network as a stage of registration."""

import math

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, as_batch
from rankreg.networks import RegistrationNet
from rankreg.ops import filters
from rankreg.ops.sampling import sample
from rankreg.registration.scan import Scan

_MOST_VOXELS = 2**25
_SLACK = 1.15  # a scan this much larger than the training grid still uses it; the field extends over the rest


def grid_about(scan: Grid, shape: tuple[int, ...], spacing_mm: float) -> Grid:
    """A network's grid, about the centre of a scan and along its axes."""
    return Grid.centred(shape, scan.direction * spacing_mm, scan.centre_mm)


def resampled(scan: Scan, grid: Grid, matrix: np.ndarray) -> Tensor:
    """A scan's first channel at `matrix` of a network's grid, and its coverage. Training and use both see this."""
    image, source = scan.values[:, :1], scan.grid
    shape = tuple(np.minimum(source.shape, source.shape_at(grid.spacing_mm[1])).tolist())
    if math.prod(shape) < 0.7 * source.voxels:  # average first, or the network would see aliasing
        image, source = filters.resize(source.shape, shape)(image), source.resized(shape)
    return sample(image, None, as_batch(source.inverse @ matrix @ grid.affine, image), grid.shape, coverage=True)


def predict(fixed: Scan, moving: Scan, start: Transform, network: RegistrationNet) -> Transform:
    """Deform from the linear transform `start`."""
    if network.planar and fixed.grid.spans.all():
        raise InputError("the model was trained on 2-D images, and these are 3-D")
    needed = fixed.grid.extent_mm / network.spacing_mm
    sides = np.where(needed > _SLACK * np.array(network.shape), 4 * np.ceil(needed / 4), network.shape)
    shape = tuple(int(side) for side in np.where(fixed.grid.spans, sides, 1))
    if math.prod(shape) > _MOST_VOXELS or needed[fixed.grid.spans].max() < 4:
        size = "×".join(f"{side:.0f}" for side in needed[::-1])
        raise InputError(
            f"the model does not fit this scan, which spans {size} of its {network.spacing_mm:g} mm voxels"
        )
    grid = grid_about(fixed.grid, shape, network.spacing_mm)
    pair = torch.cat([resampled(fixed, grid, np.eye(4))[:, :1], resampled(moving, grid, start.matrix)[:, :1]], 1)
    return Transform(start.fixed, start.moving, start.matrix, network(pair), grid)
