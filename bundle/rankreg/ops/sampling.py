"""Trilinear sampling through a matrix and a displacement field.

Volumes are (batch, channel, z, y, x). A field has three channels, in voxels, in that axis order. Output voxel p reads
the source at `matrix @ (p + field(p))`. Beyond its edge the source repeats its border.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn import functional

from rankreg.ops.constants import per_axis, voxel_indices
from rankreg.ops.dispatch import fused, helper, kernel, output, tracked
from rankreg.ops.lanes import (
    WIDTH,
    flat_index,
    floor,
    gather_pairs,
    if_between,
    load,
    load_whole,
    maximum,
    minimum,
    splat,
    store,
    store_whole,
)
from rankreg.ops.runs import RUN, count_runs, planes, rows_and_columns, run_of

_IDENTITY = np.eye(4, dtype=np.float32)[None]
NO_FIELD = np.empty((0, 3, 0, 0, 0), np.float32)
_LINEAR, _NEAREST, _COMPOSE = range(3)


def sample(
    source: Tensor,
    field: Tensor | None = None,
    matrix: Tensor | None = None,
    shape: Sequence[int] | None = None,
    *,
    nearest: bool = False,
    coverage: bool = False,
) -> Tensor:
    """Read `source` on the grid of `field`, or on one of `shape` if there is no field.

    `matrix` is (batch, 4, 4). Any input may have a batch of one, which serves all. With `coverage`, a last channel is 1
    where the point lies within the source's voxels and 0 elsewhere. Gradients reach the source, field and matrix.
    """
    if not fused(source):
        return sample_torch(source, field, matrix, shape, nearest=nearest, coverage=coverage)
    if not tracked(source, field, matrix):
        return _run(source, field, matrix, shape, _NEAREST if nearest else _LINEAR, coverage)
    if nearest or coverage:
        return sample_torch(source, field, matrix, shape, nearest=nearest, coverage=coverage)
    if field is None or matrix is not None:  # the backward kernels see a plain field; autograd does the rest
        shape = _shape(field, shape)
        field = positions(field, matrix, shape, source) - voxel_indices(shape, source)
    batch = max(len(source), len(field))
    return _Sample.apply(source.expand(batch, -1, -1, -1, -1), field.expand(batch, -1, -1, -1, -1))


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The field that moves a point by `inner` and then by `outer`."""
    if fused(outer) and not tracked(outer, inner):
        return _run(outer, inner, None, None, _COMPOSE, False)
    return inner + sample(outer, inner)


def scatter(values: Tensor, field: Tensor, shape: Sequence[int]) -> Tensor:
    """The transpose of `sample`: share each value among the voxels of `shape` that it would be read from."""
    source = values.new_zeros(*values.shape[:2], *shape)
    if not fused(values):
        return torch.func.vjp(lambda source: sample_torch(source, field), source)[1](values)[0]
    _scatter(values, field, source)
    return source


def positions(field: Tensor | None, matrix: Tensor | None, shape: Sequence[int], like: Tensor) -> Tensor:
    """Where each output voxel reads the source, in the source's voxels."""
    points = voxel_indices(shape, like) if field is None else voxel_indices(shape, like) + field
    if matrix is None:
        return points
    # A matrix product this thin is slow on a GPU, and TF32 would round it to a tenth of a voxel.
    *columns, result = matrix[:, :3, :, None, None, None].unbind(2)
    for column, along in zip(columns, points.split(1, 1), strict=True):
        result = torch.addcmul(result, column, along)
    return result


def sample_torch(
    source: Tensor,
    field: Tensor | None = None,
    matrix: Tensor | None = None,
    shape: Sequence[int] | None = None,
    *,
    nearest: bool = False,
    coverage: bool = False,
) -> Tensor:
    points = positions(field, matrix, _shape(field, shape), source)
    batch, sizes = max(len(source), len(points)), [int(size) for size in source.shape[2:]]
    centre = per_axis(((size - 1) / 2 for size in sizes), source)
    unit = ((points + 0.5).floor() if nearest else points) - centre
    unit = (unit * per_axis((2 / max(size - 1, 1) for size in sizes), source)).flip(1).movedim(1, -1)
    source, unit = (tensor.expand(batch, -1, -1, -1, -1) for tensor in (source, unit))
    values = functional.grid_sample(source, unit, "nearest" if nearest else "bilinear", "border", align_corners=True)
    if not coverage:
        return values
    inside = ((points - centre).abs() < per_axis((size / 2 for size in sizes), source)).all(1, keepdim=True)
    return torch.cat([values, inside.to(values.dtype).expand(batch, -1, -1, -1, -1)], 1)


def _shape(field: Tensor | None, shape: Sequence[int] | None) -> Sequence[int]:
    if field is not None:
        return field.shape[2:]
    if shape is None:
        raise ValueError("sampling needs a field or a shape")
    return shape


def _paired(source: Tensor) -> Tensor:
    """The kernels load neighbours along x in pairs, so a row needs two values."""
    return source if source.shape[4] > 1 else source.expand(-1, -1, -1, -1, 2)


def _run(source: Tensor, field: Any, matrix: Any, shape: Sequence[int] | None, mode: int, coverage: bool) -> Tensor:
    shape = _shape(field, shape)
    field, matrix = NO_FIELD if field is None else field, _IDENTITY if matrix is None else matrix
    batches = {source.shape[0], field.shape[0], matrix.shape[0]} - {0, 1}
    if len(batches) > 1 or field.shape[1] != 3 or matrix.shape[1:] != (4, 4):
        raise ValueError(f"cannot sample {source.shape} with field {field.shape} and matrix {matrix.shape}")
    out = output((max(batches, default=1), source.shape[1] + coverage, *shape))
    _sample(_paired(source), field, matrix, source.shape[4], mode, out)
    return out


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, field: Tensor) -> Tensor:
        ctx.save_for_backward(source, field)
        return _run(source, field, None, None, _LINEAR, False)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        source, field = ctx.saved_tensors
        to_source = to_field = None
        if ctx.needs_input_grad[0]:
            to_source = scatter(upstream, field, source.shape[2:])
        if ctx.needs_input_grad[1]:
            to_field = field.new_empty(field.shape)
            _field_gradient(_paired(source), field, upstream, to_field)
        return to_source, to_field


@helper
def _cell(position: Any, size: int) -> tuple[Any, Any]:
    """The lower neighbour and the fraction beyond it. A NaN position gives a safe index and a NaN fraction."""
    clamped = minimum(size - 1, maximum(0, position))
    lower = minimum(maximum(floor(clamped), 0), max(size - 2, 0))
    return lower, clamped - lower


@helper
def matrix_rows(matrices: Any, b: int) -> tuple[Any, Any, Any]:
    """The first three rows of the matrix that serves batch entry `b`, as tuples, which stay in registers."""
    m = min(b, len(matrices) - 1)
    return _row(matrices, m, 0), _row(matrices, m, 1), _row(matrices, m, 2)


@helper
def _row(matrices: Any, m: int, row: int) -> tuple[float, float, float, float]:
    return matrices[m, row, 0], matrices[m, row, 1], matrices[m, row, 2], matrices[m, row, 3]


@helper
def times(row: Any, z: Any, y: Any, x: Any) -> Any:
    return row[3] + row[0] * z + row[1] * y + row[2] * x


@helper
def read_at(field: Any, rows: Any, b: int, z: int, i: int, y: Any, x: Any) -> tuple[Any, Any, Any]:
    """`positions` for the eight voxels from `i` in plane `z`, whose rows and columns are `y` and `x`."""
    f, qz, qy, qx = min(b, len(field) - 1), splat(z), y, x
    if f >= 0:
        qz = qz + load(field, (f, 0, z, i), 0)
        qy = qy + load(field, (f, 1, z, i), 0)
        qx = qx + load(field, (f, 2, z, i), 0)
    return times(rows[0], qz, qy, qx), times(rows[1], qz, qy, qx), times(rows[2], qz, qy, qx)


@helper
def is_inside(z: Any, y: Any, x: Any, depth: int, height: int, width: int) -> Any:
    """1 within the voxels of a volume of that size, and 0 elsewhere."""
    return if_between(if_between(if_between(1, -0.5, z, depth - 0.5), -0.5, y, height - 0.5), -0.5, x, width - 0.5)


@kernel
def _sample(source: Any, offsets: Any, matrix: Any, true_width: int, mode: int, result: Any) -> None:
    """Finds a run's cells, and then reads one channel at a time. One loop would outgrow the registers and the cache."""
    field, out, columns = planes(offsets), planes(result), result.shape[4]
    _, channels, depth, height, width = source.shape
    next_row, next_plane = width * min(height - 1, 1), width * height * min(depth - 1, 1)
    for job in prange(count_runs(out)):
        b, z, first, end = run_of(job, out)
        rows, first_channel = matrix_rows(matrix, b), min(b, source.shape[0] - 1) * channels
        corners, fractions = np.empty(RUN, np.int32), np.empty((RUN // WIDTH, 3 * WIDTH), np.float32)
        for n, i in enumerate(range(first, end, WIDTH)):
            y, x = rows_and_columns(i, first, columns)
            pz, py, px = read_at(field, rows, b, z, i, y, x)
            if out.shape[1] > channels:
                store(out, (b, channels, z, i), is_inside(pz, py, px, depth, height, true_width))
            if mode == _NEAREST:
                pz, py, px = floor(pz + 0.5), floor(py + 0.5), floor(px + 0.5)
            (lz, tz), (ly, ty), (lx, tx) = _cell(pz, depth), _cell(py, height), _cell(px, width)
            store_whole(corners, (n * WIDTH,), flat_index(lz, ly, lx, height, width))
            keep_fractions(fractions, n, tz, ty, tx)
        for c in range(channels):
            start = (first_channel + c) * depth * height * width
            for n, i in enumerate(range(first, end, WIDTH)):
                index, (tz, ty, tx) = load_whole(corners, (n * WIDTH,)), kept_fractions(fractions, n)
                a0, a1 = gather_pairs(source, start, index)
                b0, b1 = gather_pairs(source, start + next_row, index)
                c0, c1 = gather_pairs(source, start + next_plane, index)
                d0, d1 = gather_pairs(source, start + next_plane + next_row, index)
                a0, b0, c0, d0 = a0 + tx * (a1 - a0), b0 + tx * (b1 - b0), c0 + tx * (c1 - c0), d0 + tx * (d1 - d0)
                near, far = a0 + ty * (b0 - a0), c0 + ty * (d0 - c0)
                value = near + tz * (far - near)
                if mode == _COMPOSE:
                    value = value + load(field, (min(b, len(field) - 1), c, z, i), 0)
                store(out, (b, c, z, i), value)


@helper
def keep_fractions(fractions: Any, n: int, z: Any, y: Any, x: Any) -> None:
    store_whole(fractions, (n, 0), z)
    store_whole(fractions, (n, WIDTH), y)
    store_whole(fractions, (n, 2 * WIDTH), x)


@helper
def kept_fractions(fractions: Any, n: int) -> tuple[Any, Any, Any]:
    return load_whole(fractions, (n, 0)), load_whole(fractions, (n, WIDTH)), load_whole(fractions, (n, 2 * WIDTH))


@kernel
def _field_gradient(source: Any, offsets: Any, weights: Any, result: Any) -> None:
    field, upstream, out, columns = planes(offsets), planes(weights), planes(result), result.shape[4]
    _, channels, depth, height, width = source.shape
    next_row, next_plane = width * min(height - 1, 1), width * height * min(depth - 1, 1)
    for job in prange(count_runs(out)):
        b, z, first, end = run_of(job, out)
        for i in range(first, end, WIDTH):
            y, x = rows_and_columns(i, first, columns)
            pz = z + load(field, (b, 0, z, i), 0)
            py = y + load(field, (b, 1, z, i), 0)
            px = x + load(field, (b, 2, z, i), 0)
            (lz, tz), (ly, ty), (lx, tx) = _cell(pz, depth), _cell(py, height), _cell(px, width)
            index = flat_index(lz, ly, lx, height, width)
            gz = gy = gx = splat(0)
            for c in range(channels):
                start = (b * channels + c) * depth * height * width
                a0, a1 = gather_pairs(source, start, index)
                b0, b1 = gather_pairs(source, start + next_row, index)
                c0, c1 = gather_pairs(source, start + next_plane, index)
                d0, d1 = gather_pairs(source, start + next_plane + next_row, index)
                da, db, dc, dd = a1 - a0, b1 - b0, c1 - c0, d1 - d0
                a0, b0, c0, d0 = a0 + tx * da, b0 + tx * db, c0 + tx * dc, d0 + tx * dd
                near_x, far_x, near_y, far_y = da + ty * (db - da), dc + ty * (dd - dc), b0 - a0, d0 - c0
                weight = load(upstream, (b, c, z, i), 0)
                gz = gz + weight * (c0 + ty * far_y - a0 - ty * near_y)
                gy = gy + weight * (near_y + tz * (far_y - near_y))
                gx = gx + weight * (near_x + tz * (far_x - near_x))
            store(out, (b, 0, z, i), if_between(gz, 0, pz, depth - 1))
            store(out, (b, 1, z, i), if_between(gy, 0, py, height - 1))
            store(out, (b, 2, z, i), if_between(gx, 0, px, width - 1))


@helper
def neighbours(position: float, size: int) -> tuple[tuple[int, float], tuple[int, float]]:
    """The two voxels about a position, each with its weight."""
    clamped = min(position, size - 1.0) if position > 0 else 0.0
    lower = int(clamped)
    return (lower, 1 - (clamped - lower)), (min(lower + 1, size - 1), clamped - lower)


@kernel
def _scatter(upstream: Any, field: Any, out: Any) -> None:
    """The transpose of sampling. Each thread owns whole channels, so no two write to one voxel."""
    batch, channels, depth, height, width = out.shape
    for job in prange(batch * channels):
        b, c = np.int64(job) // channels, np.int64(job) % channels
        for z, y, x in np.ndindex(upstream.shape[2:]):
            in_z = neighbours(z + field[b, 0, z, y, x], depth)
            in_y = neighbours(y + field[b, 1, z, y, x], height)
            in_x = neighbours(x + field[b, 2, z, y, x], width)
            for plane, wz in in_z:
                for row, wy in in_y:
                    for column, wx in in_x:
                        out[b, c, plane, row, column] += upstream[b, c, z, y, x] * wz * wy * wx
