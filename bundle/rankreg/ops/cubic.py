"""Cubic B-spline sampling. Linear interpolation misplaces fine detail by up to a tenth of the shift; this does not."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from rankreg.ops.constants import per_axis, voxel_indices
from rankreg.ops.dispatch import fused, helper, kernel, output
from rankreg.ops.lanes import (
    WIDTH,
    flat_index,
    floor,
    gather_fours,
    load_whole,
    maximum,
    minimum,
    splat,
    store,
    store_whole,
)
from rankreg.ops.runs import RUN, count_runs, planes, rows_and_columns, run_of
from rankreg.ops.sampling import (
    NO_FIELD,
    is_inside,
    keep_fractions,
    kept_fractions,
    matrix_rows,
    positions,
    read_at,
    sample_torch,
)
from rankreg.ops.separable import Band, Separable

_NEGLIGIBLE = 1e-5
_PADDING = 3  # coefficients beyond the voxels: one before the first, and two after the last


def spline_coefficients(volume: Tensor) -> Tensor:
    """Of the spline that passes through the voxels, mirrored at the border as in ITK."""
    return Separable(map(_prefilter, volume.shape[2:]))(volume)


def sample_cubic(coefficients: Tensor, field: Tensor | None, matrix: Tensor, shape: Sequence[int]) -> Tensor:
    """As `sample` with `coverage`, from `spline_coefficients`. It has no gradient."""
    if not fused(coefficients):
        return sample_cubic_torch(coefficients, field, matrix, shape)
    batch = max(len(coefficients), len(matrix), 1 if field is None else len(field))
    out = output((batch, coefficients.shape[1] + 1, *shape))
    _sample_cubic(coefficients, NO_FIELD if field is None else field, matrix, out)
    return out


def sample_cubic_torch(coefficients: Tensor, field: Tensor | None, matrix: Tensor, shape: Sequence[int]) -> Tensor:
    """Each pair of taps is one linear read between them, so eight reads make up the 64 taps."""
    points = positions(field, matrix, shape, coefficients)
    last = per_axis((size - _PADDING - 1 for size in coefficients.shape[2:]), points)
    inside = ((points > -0.5) & (points < last + 0.5)).all(1, keepdim=True)
    points = torch.minimum(points.clamp_min(0), last)
    lower = points.floor()
    w0, w1, w2, w3 = _weights.py_func(points - lower)
    weights = w0 + w1, w2 + w3
    reads = lower + w1 / weights[0], lower + 2 + w3 / weights[1]
    values: Any = 0
    for corner in np.ndindex(2, 2, 2):
        weight = torch.stack([weights[half][:, axis] for axis, half in enumerate(corner)], 1).prod(1, keepdim=True)
        place = torch.stack([reads[half][:, axis] for axis, half in enumerate(corner)], 1)
        values = values + weight * sample_torch(coefficients, place - voxel_indices(shape, place))
    return torch.cat([values, inside.to(values.dtype).expand(len(values), -1, -1, -1, -1)], 1)


@functools.lru_cache(maxsize=64)
def _prefilter(size: int) -> Band:
    mirrored = np.eye(size)[np.pad(np.arange(size), (1, 2), "reflect")]
    at_voxels = (mirrored[:-3] + 4 * mirrored[1:-2] + mirrored[2:-1]) / 6
    inverse = np.linalg.inv(at_voxels)[mirrored.argmax(1)]
    return Band(np.where(abs(inverse) > _NEGLIGIBLE, inverse, 0))


@helper
def _weights(t: Any) -> tuple[Any, Any, Any, Any]:
    rest = 1 - t
    first, last = rest * rest * rest * (1 / 6), t * t * t * (1 / 6)
    second = 2 / 3 - t * t + 3 * last
    return first, second, 1 - first - second - last, last


@helper
def _cell(position: Any, size: int) -> tuple[Any, Any]:
    clamped = minimum(maximum(position, 0), size - _PADDING - 1)
    lower = floor(clamped)
    return lower, clamped - lower


@kernel
def _sample_cubic(source: Any, offsets: Any, matrix: Any, result: Any) -> None:
    field, out, columns = planes(offsets), planes(result), result.shape[4]
    _, channels, depth, height, width = source.shape
    for job in prange(count_runs(out)):
        b, z, first, end = run_of(job, out)
        rows, first_channel = matrix_rows(matrix, b), min(b, source.shape[0] - 1) * channels
        corners, fractions = np.empty(RUN, np.int32), np.empty((RUN // WIDTH, 3 * WIDTH), np.float32)
        for n, i in enumerate(range(first, end, WIDTH)):
            y, x = rows_and_columns(i, first, columns)
            pz, py, px = read_at(field, rows, b, z, i, y, x)
            inside = is_inside(pz, py, px, depth - _PADDING, height - _PADDING, width - _PADDING)
            store(out, (b, channels, z, i), inside)
            (lz, tz), (ly, ty), (lx, tx) = _cell(pz, depth), _cell(py, height), _cell(px, width)
            store_whole(corners, (n * WIDTH,), flat_index(lz, ly, lx, height, width))
            keep_fractions(fractions, n, tz, ty, tx)
        for c in range(channels):
            for n, i in enumerate(range(first, end, WIDTH)):
                index, (tz, ty, tx) = load_whole(corners, (n * WIDTH,)), kept_fractions(fractions, n)
                wz, wy, wx = _weights(tz), _weights(ty), _weights(tx)
                value = splat(0)
                for plane in range(4):
                    in_plane = splat(0)
                    for row in range(4):
                        start = (((first_channel + c) * depth + plane) * height + row) * width
                        c0, c1, c2, c3 = gather_fours(source, start, index)
                        in_plane = in_plane + wy[row] * (wx[0] * c0 + wx[1] * c1 + wx[2] * c2 + wx[3] * c3)
                    value = value + wz[plane] * in_plane
                store(out, (b, c, z, i), value)
