"""How regular a displacement field is: its bending energy, and the determinant of its Jacobian."""

import functools
import itertools
import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from rankreg.ops.constants import per_axis
from rankreg.ops.dispatch import fused, helper, kernel, output, tracked, unravel
from rankreg.ops.lanes import WIDTH, if_between, load, load_whole, minimum, ramp, splat, store, total


def bending_energy(field: Tensor, spacing: tuple[float, ...] = (1, 1, 1)) -> Tensor:
    """The mean over voxels of the squared second derivatives of a field, summed over its components.

    The field is in voxels, and `spacing` gives a voxel's sides in the unit of length wanted. Only differences that fit
    in the grid count, so an affine field costs nothing.
    """
    return _Bending.apply(field, spacing) if fused(field) else bending_energy_torch(field, spacing)


def bending_energy_torch(field: Tensor, spacing: tuple[float, ...] = (1, 1, 1)) -> Tensor:
    lengths = field * per_axis(spacing, field)
    slopes = [lengths.diff(dim=2 + axis) for axis in range(3)]
    energy = sum(
        slopes[a].diff(dim=2 + b).square().sum() * ((1 if a == b else 2) / (spacing[a] * spacing[b]) ** 2)
        for a, b in itertools.combinations_with_replacement(range(3), 2)
    )
    return torch.as_tensor(energy) / field[:, 0].numel()


@functools.lru_cache(maxsize=64)
def _stencils(size: int, spacing: float) -> np.ndarray:
    """The diagonals of DᵀD for the second difference (five rows) and the first (three rows)."""
    rows = []
    for order in (2, 1):
        difference = np.diff(np.eye(size), order, axis=0) / spacing**order
        square = np.pad(np.einsum("ki,kj->ij", difference, difference), ((0, 0), (order, order)))
        rows += [np.diagonal(square, offset) for offset in range(2 * order + 1)]
    return np.array(rows, np.float32)


class _Bending(torch.autograd.Function):
    """The energy is a quadratic form uᵀQu, so one pass that finds Qu gives both value and gradient."""

    @staticmethod
    def forward(ctx: Any, field: Tensor, spacing: tuple[float, ...]) -> Tensor:
        batch, _, *shape = field.shape
        weights = (np.square(spacing) / (batch * math.prod(shape))).astype(np.float32)
        product, energies = field.new_empty(field.shape), np.empty(batch * 3 * shape[0])
        _bending(field, *map(_stencils, shape, spacing), weights, product, energies)
        ctx.save_for_backward(product)
        return field.new_tensor(energies.sum())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * (2 * upstream), None


@kernel
def _bending(field: Any, along_z: Any, along_y: Any, along_x: Any, weights: Any, out: Any, energies: Any) -> None:
    batch, _, depth, height, width = field.shape
    for job in prange(batch * 3 * depth):
        b, c, z = unravel(job, 3, depth)
        in_z, in_zy = np.empty((height, width), np.float32), np.empty(width + 2 * WIDTH, np.float32)
        in_zy[:] = 0
        for y in range(height):
            for x in range(0, width, WIDTH):
                curve = splat(0)
                for k in range(3):
                    curve = curve + along_z[5 + k, z] * load(field, (b, c, _within(z + k - 1, depth), y, x), 0)
                store(in_z, (y, x), curve)
        energy, weight = 0.0, weights[c]
        for y in range(height):
            for x in range(0, width, WIDTH):
                curve = load(in_z, (y, x), 0)
                for k in range(3):
                    curve = curve + along_y[5 + k, y] * load(field, (b, c, z, _within(y + k - 1, height), x), 0)
                store(in_zy, (x + 1,), curve)
            row = splat(0)
            for x in range(0, width, WIDTH):
                pure = mixed = splat(0)
                for k in range(5):
                    pure = pure + along_z[k, z] * load(field, (b, c, _within(z + k - 2, depth), y, x), 0)
                    pure = pure + along_y[k, y] * load(field, (b, c, z, _within(y + k - 2, height), x), 0)
                    pure = pure + load(along_x, (k, x), 0) * load(field, (b, c, z, y, x + k - 2), 0)
                for k in range(3):
                    mixed = mixed + along_y[5 + k, y] * load(in_z, (_within(y + k - 1, height), x), 0)
                    mixed = mixed + load(along_x, (5 + k, x), 0) * load_whole(in_zy, (x + k,))
                value = weight * (pure + 2 * mixed)
                store(out, (b, c, z, y, x), value)
                row = row + value * load(field, (b, c, z, y, x), 0)
            energy += total(row)
        energies[job] = energy


@helper
def _within(index: int, size: int) -> int:
    return min(max(index, 0), size - 1)


def compression(field: Tensor, least: float) -> Tensor:
    """The mean square of how far the determinant of p + field(p) falls below `least`.

    It is taken on every other voxel, as the fields of a network hold no finer detail.
    """
    nodes = field[:, :, ::2, ::2, ::2] / 2
    cells = [slice(0, max(side - 1, 1)) for side in nodes.shape[2:]]
    edges = [
        (nodes.diff(dim=2 + axis) if side > 1 else 0 * nodes)[:, :, *cells] + per_axis(np.eye(3)[axis], field)
        for axis, side in enumerate(nodes.shape[2:])
    ]
    return (least - _spanned(*edges)).relu().square().mean()


def jacobian(field: Tensor) -> Tensor:
    """The determinant of p + field(p) as (batch, 1, z, y, x), by central differences; one-sided ones at the border."""
    if not fused(field) or tracked(field):
        edges = [
            (torch.gradient(field, dim=2 + axis)[0] if side > 1 else 0 * field) + per_axis(np.eye(3)[axis], field)
            for axis, side in enumerate(field.shape[2:])
        ]
        return _spanned(*edges)[:, None]
    out = output((field.shape[0], 1, *field.shape[2:]))
    _jacobian(field, out)
    return out


def smallest_jacobian(field: Tensor) -> Tensor:
    """At each voxel, the least determinant of p + field(p) among the eight cells that meet there, as (batch, 1, ...).

    A positive central difference can hide a folded cell; this cannot. Beyond the border the field repeats.
    """
    if not fused(field):
        return smallest_jacobian_torch(field)
    out = output((field.shape[0], 1, *field.shape[2:]))
    _smallest_jacobian(field, out)
    return out


def smallest_jacobian_torch(field: Tensor) -> Tensor:
    columns = []
    for axis in range(3):
        dim, size = 2 + axis, field.shape[2 + axis]
        steps = field.diff(dim=dim, prepend=field.narrow(dim, 0, 1), append=field.narrow(dim, size - 1, 1))
        steps[:, axis] += 1
        columns.append((steps.narrow(dim, 0, size), steps.narrow(dim, 1, size)))
    corners = [_spanned(*edges) for edges in itertools.product(*columns)]
    return torch.stack(corners, 1).amin(1, keepdim=True)


def _spanned(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    """The signed volume between three edges, each (batch, 3, z, y, x)."""
    return (first * torch.linalg.cross(second, third, dim=1)).sum(1)


@helper
def _determinant(along_z: Any, along_y: Any, along_x: Any) -> Any:
    """Of the identity plus a field's slopes along the three axes."""
    (zz, zy, zx), (yz, yy, yx), (xz, xy, xx) = along_z, along_y, along_x
    zz, yy, xx = zz + 1, yy + 1, xx + 1
    return zz * (yy * xx - yx * xy) - zy * (yz * xx - yx * xz) + zx * (yz * xy - yy * xz)


@helper
def _vector(field: Any, b: int, z: int, y: int, x: int, outside: Any) -> tuple[Any, Any, Any]:
    """Beyond the border, z and y stop at it, and lanes along x take `outside`."""
    z, y = _within(z, field.shape[2]), _within(y, field.shape[3])
    along_z, along_y = load(field, (b, 0, z, y, x), outside[0]), load(field, (b, 1, z, y, x), outside[1])
    return along_z, along_y, load(field, (b, 2, z, y, x), outside[2])


@helper
def _slope(end: Any, start: Any, scale: Any) -> tuple[Any, Any, Any]:
    return scale * (end[0] - start[0]), scale * (end[1] - start[1]), scale * (end[2] - start[2])


@helper
def _per_step(index: Any, size: int) -> Any:
    """A difference spans two steps, but at the border only one."""
    return 1 - if_between(0.5, 0, index, size - 1)


@kernel
def _jacobian(field: Any, out: Any) -> None:
    batch, _, depth, height, width = field.shape
    for job in prange(batch * depth * height):
        b, z, y = unravel(job, depth, height)
        for x in range(0, width, WIDTH):
            here = _vector(field, b, z, y, x, (0, 0, 0))
            above, below = _vector(field, b, z + 1, y, x, here), _vector(field, b, z - 1, y, x, here)
            ahead, behind = _vector(field, b, z, y + 1, x, here), _vector(field, b, z, y - 1, x, here)
            right, left = _vector(field, b, z, y, x + 1, here), _vector(field, b, z, y, x - 1, here)
            along_z = _slope(above, below, _per_step(z, depth))
            along_y = _slope(ahead, behind, _per_step(y, height))
            along_x = _slope(right, left, _per_step(ramp(x), width))
            store(out, (b, 0, z, y, x), _determinant(along_z, along_y, along_x))


@kernel
def _smallest_jacobian(field: Any, out: Any) -> None:
    batch, _, depth, height, width = field.shape
    for job in prange(batch * depth * height):
        b, z, y = unravel(job, depth, height)
        for x in range(0, width, WIDTH):
            here, least = _vector(field, b, z, y, x, (0, 0, 0)), splat(np.inf)
            for corner in range(8):
                dz, dy, dx = corner // 4 * 2 - 1, corner // 2 % 2 * 2 - 1, corner % 2 * 2 - 1
                along_z = _slope(_vector(field, b, z + dz, y, x, here), here, dz)
                along_y = _slope(_vector(field, b, z, y + dy, x, here), here, dy)
                along_x = _slope(_vector(field, b, z, y, x + dx, here), here, dx)
                least = minimum(least, _determinant(along_z, along_y, along_x))
            store(out, (b, 0, z, y, x), least)
