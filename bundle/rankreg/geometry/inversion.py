"""The inverse of a displacement field."""

import math

import numpy as np
import torch
from torch import Tensor

from rankreg.devices import full_precision
from rankreg.geometry.grid import Grid
from rankreg.geometry.steps import PointMap, values_at
from rankreg.ops.fields import resize_field
from rankreg.ops.sampling import compose, positions, sample, scatter

_GROWTH_STEPS = 6
_POLISH_STEPS, _FINER_STEPS = 8, 2
_DAMPING = 0.8
_MOST_NODES = 2**19  # a larger field is inverted at half its resolution first
_MOST_FINE_VOXELS = 2**23  # a finer inverse, or a fit to more voxels, would take longer than the registration
_FIT_STEPS, _FIT_DAMPING, _GOOD_ENOUGH_VOX = 24, 0.05, 0.07
_PROBES = 2048


def invert(field: Tensor, grid: Grid, max_voxels: int) -> tuple[Tensor, Grid]:
    """The field w with p + w(p) + u(p + w(p)) = p, and its grid, which covers where u takes the voxels of `grid`.

    Where u compresses, w is sharp. So its grid is up to twice as fine as u's, within about `max_voxels`.
    """
    margin = np.ceil(_outward_reach(field)) * grid.spans
    wide = Grid.centred(np.add(grid.shape, 2 * margin).astype(int), grid.affine[:3, :3], grid.centre_mm)
    forward = _resampled(field, grid, wide)
    inverse = _inverse_of(forward)
    zoom = np.clip((min(max_voxels, _MOST_FINE_VOXELS) / grid.voxels) ** (1 / grid.spans.sum()), 1, 2)
    if zoom < 1.2:
        return inverse, wide
    fine = wide.resized(wide.shape_at(wide.spacing_mm / zoom))
    return _refined(resize_field(inverse, fine.shape), resize_field(forward, fine.shape), _FINER_STEPS), fine


def _inverse_of(forward: Tensor) -> Tensor:
    shape = tuple(forward.shape[2:])
    if math.prod(shape) > _MOST_NODES:
        coarse = _inverse_of(resize_field(forward, tuple(-(-side // 2) for side in shape)))
        return _refined(resize_field(coarse, shape), forward, _FINER_STEPS)
    inverse = torch.zeros_like(forward)
    for step in range(1, _GROWTH_STEPS + 1):  # u is let in by degrees, so each solve starts near its answer
        inverse = _refined(inverse, forward * (step / _GROWTH_STEPS), 2 if step < _GROWTH_STEPS else _POLISH_STEPS)
    return inverse


def needs_fitting(inverse_mm: Tensor, grid: Grid, forward: PointMap, forward_grid: Grid) -> bool:
    """Whether a dense inverse (3, z, y, x), once it is interpolated, leaves voxels far from where they began."""
    if max(grid.voxels, forward_grid.voxels) > _MOST_FINE_VOXELS:
        return False
    points = forward_grid.points_at(np.random.default_rng(0).integers(forward_grid.shape, size=(_PROBES, 3)))
    there = forward(points)
    indices = grid.indices_of(there)
    inside = (abs(indices - np.subtract(grid.shape, 1) / 2) < np.divide(grid.shape, 2)).all(1)
    errors_mm = (there + values_at(inverse_mm.cpu().numpy(), indices) - points)[inside]
    errors_vox = np.linalg.norm(errors_mm @ forward_grid.inverse[:3, :3].T, axis=1)
    return errors_vox.sum() > _GOOD_ENOUGH_VOX * len(errors_vox)


@full_precision()
def fitted_to_round_trip(inverse_mm: Tensor, grid: Grid, forward_mm: Tensor, forward_grid: Grid) -> Tensor:
    """Adjust a dense inverse (3, z, y, x) whose slices are too far apart to hold it.

    Its readers interpolate between the slices, and exact values on them are then not the best ones. These are the
    least-squares values that bring the voxels of `forward_grid` back to where they began.
    """
    inverse, forward = inverse_mm[None], forward_mm[None]
    to_voxels, onward = (torch.from_numpy(m).to(forward) for m in (grid.inverse, grid.inverse @ forward_grid.affine))
    reach = (to_voxels[:3, :3] @ forward.flatten(2)).view_as(forward)
    reach += positions(None, (onward - torch.eye(4).to(onward))[None], forward_grid.shape, forward)
    inside = sample(inverse[:, :1], reach, coverage=True)[:, 1:]
    per_mm = torch.from_numpy(forward_grid.inverse[:3, :3]).to(forward)
    rate = 1 / (scatter(inside, reach, grid.shape) + _FIT_DAMPING)
    velocity = torch.zeros_like(inverse)
    for _ in range(_FIT_STEPS):
        errors = sample(inverse, reach).add_(forward).mul_(inside)
        some_errors_vox = (per_mm @ errors[0].flatten(1)[:, ::37]).square().sum(0).sqrt()
        if some_errors_vox.sum() <= _GOOD_ENOUGH_VOX * inside.flatten()[::37].sum():
            break
        inverse -= velocity.mul_(0.7).addcmul_(scatter(errors, reach, grid.shape), rate, value=1.9)
    return inverse[0]


def _outward_reach(field: Tensor) -> np.ndarray:
    """How far the faces of the grid move outwards, along each axis."""
    faces = [(-field[0, axis].select(axis, 0).min(), field[0, axis].select(axis, -1).max()) for axis in range(3)]
    return np.array([max(float(low), float(high), 0) for low, high in faces])


def _refined(inverse: Tensor, forward: Tensor, steps: int) -> Tensor:
    """Read the inverse where the round trip's error says it should have been read.

    That multiplies the error by the inverse's own Jacobian, as Newton's method would. Plain fixed-point iteration
    diverges wherever u more than doubles a length.
    """
    for _ in range(steps):
        inverse = compose(inverse, compose(forward, inverse).mul_(-_DAMPING))
    return inverse


def _resampled(field: Tensor, source: Grid, target: Grid) -> Tensor:
    """For grids with the same axes."""
    matrix = torch.from_numpy(source.inverse @ target.affine).to(field)[None]
    return sample(field, None, matrix, target.shape).div_(matrix.diagonal(dim1=1, dim2=2)[:, :3, None, None, None])
