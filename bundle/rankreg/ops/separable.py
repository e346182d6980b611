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
from rankreg.ops.dispatch import fused, kernel, output, tracked, unravel
from rankreg.ops.lanes import WIDTH, load, load_whole, splat, store

_ROWS = 4  # rows filtered along x together; four sums in flight hide the latency of each


class Band:
    """The filter of one axis: an (output size, input size) matrix whose weights lie near its diagonal."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = np.asarray(matrix, np.float32)
        self.like = Constant(self.matrix).like
        self.packed = functools.cache(functools.partial(_packed, self.matrix))

    @functools.cached_property
    def transposed(self) -> "Band":
        return Band(self.matrix.T)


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
        _filter(volume, *along_z.packed(1), *along_y.packed(1), *along_x.packed(WIDTH), torch.get_num_threads(), out)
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
def _filter(source: Any, z0: Any, wz: Any, y0: Any, wy: Any, x0: Any, wx: Any, threads: int, out: Any) -> None:
    """All three passes for one output plane at a time, so that intermediate values stay in the cache."""
    batch, channels, depth, height, width = source.shape
    planes, rows = out.shape[2:4]
    flat = source.reshape(batch * channels * depth, height * width)
    jobs = batch * channels * planes
    for thread in prange(threads):
        plane = np.zeros(height * width + _ROWS * WIDTH, np.float32)
        lines = np.empty((_ROWS, width + WIDTH), np.float32)
        for job in range(jobs * np.int64(thread) // threads, jobs * (np.int64(thread) + 1) // threads):
            b, z, c = unravel(job, planes, channels)  # by planes, as in the other kernels: each core keeps its data
            first = (b * channels + c) * depth + z0[z]
            for i in range(0, height * width, _ROWS * WIDTH):
                s0 = s1 = s2 = s3 = splat(0)
                for k in range(wz.shape[1]):
                    s0 = s0 + wz[z, k, 0] * load(flat, (first + k, i), 0)
                    s1 = s1 + wz[z, k, 0] * load(flat, (first + k, i + WIDTH), 0)
                    s2 = s2 + wz[z, k, 0] * load(flat, (first + k, i + 2 * WIDTH), 0)
                    s3 = s3 + wz[z, k, 0] * load(flat, (first + k, i + 3 * WIDTH), 0)
                store(plane, (i,), s0)
                store(plane, (i + WIDTH,), s1)
                store(plane, (i + 2 * WIDTH,), s2)
                store(plane, (i + 3 * WIDTH,), s3)
            for r0 in range(0, rows, _ROWS):
                r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
                i0, i1, i2, i3 = y0[r0] * width, y0[r1] * width, y0[r2] * width, y0[r3] * width
                for x in range(0, width, WIDTH):
                    s0 = s1 = s2 = s3 = splat(0)
                    for k in range(wy.shape[1]):
                        s0 = s0 + wy[r0, k, 0] * load_whole(plane, (i0 + k * width + x,))
                        s1 = s1 + wy[r1, k, 0] * load_whole(plane, (i1 + k * width + x,))
                        s2 = s2 + wy[r2, k, 0] * load_whole(plane, (i2 + k * width + x,))
                        s3 = s3 + wy[r3, k, 0] * load_whole(plane, (i3 + k * width + x,))
                    store(lines, (0, x), s0)
                    store(lines, (1, x), s1)
                    store(lines, (2, x), s2)
                    store(lines, (3, x), s3)
                for block in range(len(x0)):
                    s0 = s1 = s2 = s3 = splat(0)
                    for k in range(wx.shape[1]):
                        weights, tap = load_whole(wx, (block, k, 0)), np.uint64(x0[block] + k)
                        s0, s1 = s0 + weights * lines[0, tap], s1 + weights * lines[1, tap]
                        s2, s3 = s2 + weights * lines[2, tap], s3 + weights * lines[3, tap]
                    store(out, (b, c, z, r0, block * WIDTH), s0)
                    store(out, (b, c, z, r1, block * WIDTH), s1)
                    store(out, (b, c, z, r2, block * WIDTH), s2)
                    store(out, (b, c, z, r3, block * WIDTH), s3)
