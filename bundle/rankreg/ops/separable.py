"""Separable linear filters: one banded matrix for each axis.

Smoothing, box sums, resizing and their transposes are all this one operation, with their borders in the matrices.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from rankreg.ops.constants import Constant
from rankreg.ops.dispatch import fused, helper, kernel, output, tracked, unravel
from rankreg.ops.lanes import WIDTH, load, load_whole, splat, store, store_whole

_ROWS = 4  # rows filtered along x together; four sums in flight hide the latency of each


class Band:
    """The filter of one axis: an (output size, input size) matrix whose weights lie near its diagonal."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = np.asarray(matrix, np.float32)
        self.like = Constant(self.matrix).like

    @functools.cached_property
    def transposed(self) -> "Band":
        return Band(self.matrix.T)

    @functools.cached_property
    def by_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """For the passes along z and y."""
        return _packed(self.matrix, 1)

    @functools.cached_property
    def by_lanes(self) -> tuple[np.ndarray, np.ndarray, int]:
        """For the pass along x, and last how many diagonals it has on each side; or −1 if it is not read by those."""
        first, weights = _packed(self.matrix, WIDTH)
        rows, columns = np.nonzero(self.matrix)
        reach = int(abs(rows - columns).max(initial=0))
        if self.matrix.shape[0] != self.matrix.shape[1] or 2 * reach + 1 >= weights.shape[1]:
            return first, weights, -1
        diagonals = np.zeros((len(first), 2 * reach + 1, WIDTH), np.float32)
        diagonals[rows // WIDTH, columns - rows + reach, rows % WIDTH] = self.matrix[rows, columns]
        return first, diagonals, reach


class Separable:
    """Applies one `Band` along each of the z, y and x axes of (batch, channel, z, y, x)."""

    def __init__(self, bands: Iterable[Band]) -> None:
        self.bands = tuple(bands)
        self.shape, self.source_shape = zip(*(band.matrix.shape for band in self.bands), strict=True)

    def __call__(self, volume: Tensor) -> Tensor:
        if not fused(volume):
            return self.torch_form(volume)
        return _Filter.apply(volume, self) if tracked(volume) else self._run(volume)

    def torch_form(self, volume: Tensor) -> Tensor:
        along_z, along_y, along_x = (band.like(volume) for band in self.bands)
        volume = along_y @ volume @ along_x.T
        return (along_z @ volume.flatten(3)).unflatten(3, volume.shape[3:])

    @property
    def transposed(self) -> "Separable":
        return Separable(band.transposed for band in self.bands)

    def _run(self, volume: Tensor) -> Tensor:
        batch, channels, *shape = volume.shape
        if tuple(shape) != self.source_shape:
            raise ValueError(f"this filter takes volumes of {self.source_shape}, not {tuple(shape)}")
        out = output((batch, channels, *self.shape))
        along_z, along_y, along_x = self.bands
        _filter(volume, *along_z.by_rows, *along_y.by_rows, *along_x.by_lanes, torch.get_num_threads(), out)
        return out


def _packed(matrix: np.ndarray, group: int) -> tuple[np.ndarray, np.ndarray]:
    """For each `group` of outputs: the first input that they use, and their weights as (groups, taps, group)."""
    outputs, inputs = matrix.shape
    blocks = np.zeros((-(-outputs // group), group, inputs), np.float32)
    blocks.reshape(-1, inputs)[:outputs] = matrix
    used = np.asarray(blocks.any(1))
    first, last = used.argmax(1), inputs - used[:, ::-1].argmax(1)
    taps = np.max((last - first)[used.any(1)], initial=1)
    first = np.minimum(first, inputs - taps)
    return first, np.ascontiguousarray(blocks[np.arange(len(blocks))[:, None], :, first[:, None] + np.arange(taps)])


class _Filter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, volume: Tensor, separable: Separable) -> Tensor:
        ctx.separable = separable
        return separable._run(volume)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return ctx.separable.transposed(upstream), None


@kernel
def _filter(
    source: Any, z0: Any, wz: Any, y0: Any, wy: Any, x0: Any, wx: Any, reach: int, threads: int, out: Any
) -> None:
    """All three passes for one output plane at a time, so that intermediate values stay in the cache."""
    batch, channels, depth, height, width = source.shape
    planes, rows = out.shape[2:4]
    flat = source.reshape(batch * channels * depth, height * width)
    jobs, margin = batch * channels * planes, max(reach, 0)
    for thread in prange(threads):
        plane = np.zeros(height * width + WIDTH, np.float32)
        lines = np.zeros((_ROWS, width + 2 * margin + WIDTH), np.float32)
        for job in range(jobs * np.int64(thread) // threads, jobs * (np.int64(thread) + 1) // threads):
            b, z, c = unravel(job, planes, channels)  # by planes, as in the other kernels: each core keeps its data
            _along_z(flat, (b * channels + c) * depth + z0[z], wz, np.uint64(z), plane)
            for r0 in range(0, rows, _ROWS):
                r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
                _along_y(plane, width, y0, wy, (r0, r1, r2, r3), lines, margin)
                for block in range(len(x0)):
                    if reach < 0:
                        s0, s1, s2, s3 = _along_x(lines, wx, block, x0[block])
                    else:
                        s0, s1, s2, s3 = _along_diagonals(lines, wx, block)
                    store(out, (b, c, z, r0, block * WIDTH), s0)
                    store(out, (b, c, z, r1, block * WIDTH), s1)
                    store(out, (b, c, z, r2, block * WIDTH), s2)
                    store(out, (b, c, z, r3, block * WIDTH), s3)


# Indices are unsigned in these loops, as numba would test each signed one for counting from the end.


@helper
def _along_z(planes: Any, first: int, weights: Any, z: Any, out: Any) -> None:
    size = planes.shape[1]
    whole = size - size % (4 * WIDTH)
    for i in range(0, whole, 4 * WIDTH):
        s0 = s1 = s2 = s3 = splat(0)
        for k in range(weights.shape[1]):
            weight = weights[z, np.uint64(k), 0]
            s0 = s0 + weight * load_whole(planes, (first + k, i))
            s1 = s1 + weight * load_whole(planes, (first + k, i + WIDTH))
            s2 = s2 + weight * load_whole(planes, (first + k, i + 2 * WIDTH))
            s3 = s3 + weight * load_whole(planes, (first + k, i + 3 * WIDTH))
        _store_four(out, (i,), (i + WIDTH,), (i + 2 * WIDTH,), (i + 3 * WIDTH,), (s0, s1, s2, s3))
    for i in range(whole, size, WIDTH):
        s0 = splat(0)
        for k in range(weights.shape[1]):
            s0 = s0 + weights[z, np.uint64(k), 0] * load(planes, (first + k, i), 0)
        store_whole(out, (i,), s0)


@helper
def _along_y(plane: Any, width: int, firsts: Any, weights: Any, rows: Any, lines: Any, margin: int) -> None:
    r0, r1, r2, r3 = np.uint64(rows[0]), np.uint64(rows[1]), np.uint64(rows[2]), np.uint64(rows[3])
    i0, i1, i2, i3 = firsts[r0] * width, firsts[r1] * width, firsts[r2] * width, firsts[r3] * width
    for x in range(0, width, WIDTH):
        s0 = s1 = s2 = s3 = splat(0)
        for k in range(weights.shape[1]):
            tap, offset = np.uint64(k), k * width + x
            s0 = s0 + weights[r0, tap, 0] * load_whole(plane, (i0 + offset,))
            s1 = s1 + weights[r1, tap, 0] * load_whole(plane, (i1 + offset,))
            s2 = s2 + weights[r2, tap, 0] * load_whole(plane, (i2 + offset,))
            s3 = s3 + weights[r3, tap, 0] * load_whole(plane, (i3 + offset,))
        _store_four(lines, (0, margin + x), (1, margin + x), (2, margin + x), (3, margin + x), (s0, s1, s2, s3))


@helper
def _store_four(array: Any, first: Any, second: Any, third: Any, fourth: Any, values: Any) -> None:
    store_whole(array, first, values[0])
    store_whole(array, second, values[1])
    store_whole(array, third, values[2])
    store_whole(array, fourth, values[3])


@helper
def _along_x(lines: Any, weights: Any, block: int, first: int) -> tuple[Any, Any, Any, Any]:
    """Each input, times its weights for the eight outputs."""
    s0 = s1 = s2 = s3 = splat(0)
    for k in range(weights.shape[1]):
        weight, x = load_whole(weights, (block, k, 0)), np.uint64(first + k)
        s0, s1 = s0 + weight * lines[0, x], s1 + weight * lines[1, x]
        s2, s3 = s2 + weight * lines[2, x], s3 + weight * lines[3, x]
    return s0, s1, s2, s3


@helper
def _along_diagonals(lines: Any, weights: Any, block: int) -> tuple[Any, Any, Any, Any]:
    """Each output's neighbours, eight at a time. For a narrow filter this takes a third of the steps."""
    s0 = s1 = s2 = s3 = splat(0)
    for k in range(weights.shape[1]):
        weight, x = load_whole(weights, (block, k, 0)), block * WIDTH + k
        s0, s1 = s0 + weight * load_whole(lines, (0, x)), s1 + weight * load_whole(lines, (1, x))
        s2, s3 = s2 + weight * load_whole(lines, (2, x)), s3 + weight * load_whole(lines, (3, x))
    return s0, s1, s2, s3
