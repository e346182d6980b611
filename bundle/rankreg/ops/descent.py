"""The two steps between a similarity's gradient and a new field: the force on each voxel, and its scaling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from rankreg.ops.dispatch import fused, kernel, output
from rankreg.ops.lanes import WIDTH, if_between, load, splat, sqrt, store
from rankreg.ops.runs import count_runs, planes, rows_and_columns, run_of


def force(slopes: Sequence[Tensor], warped: Tensor) -> Tensor:
    """Σ slope · ∇warped over channels: how a similarity changes as each voxel is displaced, as (batch, 3, z, y, x).

    The channels of `slopes`, in order, match the first ones of `warped`. Its last channel weights the result, as the
    coverage from `sample` does. The gradient is a central difference, in voxels.
    """
    if not fused(warped):
        return force_torch(slopes, warped)
    batch, channels, shape = warped.shape[0], warped.shape[1], warped.shape[2:]
    out = output((batch, 3, *shape))
    first = 0
    for slope in slopes:
        if slope.shape[2:] != shape or slope.shape[0] != batch or first + slope.shape[1] >= channels:
            raise ValueError(f"a slope of {tuple(slope.shape)} does not fit {tuple(warped.shape)}")
        _force(slope, warped, first, out)
        first += slope.shape[1]
    return out


def force_torch(slopes: Sequence[Tensor], warped: Tensor) -> Tensor:
    slope = torch.cat(list(slopes), 1)
    return (slope[:, :, None] * central_differences(warped[:, : slope.shape[1]])).sum(1) * warped[:, -1:]


def central_differences(volume: Tensor) -> Tensor:
    """(batch, channel, 3, z, y, x), with the border repeated."""
    padded = torch.nn.functional.pad(volume, (1,) * 6, mode="replicate")
    inner = slice(1, -1)
    along_z = padded[..., 2:, inner, inner] - padded[..., :-2, inner, inner]
    along_y = padded[..., inner, 2:, inner] - padded[..., inner, :-2, inner]
    along_x = padded[..., inner, inner, 2:] - padded[..., inner, inner, :-2]
    return torch.stack([along_z, along_y, along_x], 2) / 2


@kernel
def _force(slope_volume: Any, warped_volume: Any, first_channel: int, result: Any) -> None:
    slope, warped, out = planes(slope_volume), planes(warped_volume), planes(result)
    depth, _, width = result.shape[2:]
    for job in prange(count_runs(out)):
        b, z, first, end = run_of(job, out)
        below, above = max(z - 1, 0), min(z + 1, depth - 1)
        for i in range(first, end, WIDTH):
            x = rows_and_columns(i, first, width)[1]
            fz = fy = fx = splat(0)
            for c in range(first_channel, first_channel + slope.shape[1]):
                pull, centre = load(slope, (b, c - first_channel, z, i), 0), load(warped, (b, c, z, i), 0)
                fz = fz + pull * (load(warped, (b, c, above, i), 0) - load(warped, (b, c, below, i), 0))
                after, before = load(warped, (b, c, z, i + width), centre), load(warped, (b, c, z, i - width), centre)
                fy = fy + pull * (after - before)
                right, left = load(warped, (b, c, z, i + 1), 0) - centre, load(warped, (b, c, z, i - 1), 0) - centre
                fx = fx + pull * (if_between(right, -1, x, width - 1) - if_between(left, 0, x, width))
            half = 0.5 * load(warped, (b, warped.shape[1] - 1, z, i), 0)
            fz, fy, fx = fz * half, fy * half, fx * half
            if first_channel:
                fz, fy = fz + load(out, (b, 0, z, i), 0), fy + load(out, (b, 1, z, i), 0)
                fx = fx + load(out, (b, 2, z, i), 0)
            store(out, (b, 0, z, i), fz)
            store(out, (b, 1, z, i), fy)
            store(out, (b, 2, z, i), fx)


def adam_step(
    forces: Tensor,
    moments: Tensor,
    gains: np.ndarray,
    steps: np.ndarray,
    decay: tuple[float, float],
    floors: Tensor,
    floor_gain: float,
) -> Tensor:
    """An Adam step with one second moment for each voxel, which keeps the force's direction.

    `moments` holds three first moments and the second, and is updated in place. The force along each axis is multiplied
    by `gains` first, and the result by `steps`. Forces well below their batch entry's floor times `floor_gain`
    move nothing.
    """
    if not fused(forces):
        return adam_step_torch(forces, moments, gains, steps, decay, floors, floor_gain)
    out = output(forces.shape)
    _adam_step(forces, moments, gains, steps, float(decay[0]), float(decay[1]), floors, float(floor_gain), out)
    return out


def adam_step_torch(
    forces: Tensor,
    moments: Tensor,
    gains: np.ndarray,
    steps: np.ndarray,
    decay: tuple[float, float],
    floors: Tensor,
    floor_gain: float,
) -> Tensor:
    forces = torch.stack([forces[:, axis] * float(gains[axis]) for axis in range(3)], 1)
    moments[:, :3].lerp_(forces, 1 - decay[0])
    moments[:, 3].lerp_(forces.square().sum(1), 1 - decay[1])
    scale = moments[:, 3].sqrt() + floor_gain * floors.view(-1, 1, 1, 1)
    return torch.stack([moments[:, axis] * float(steps[axis]) / scale for axis in range(3)], 1)


@kernel
def _adam_step(
    force_volume: Any,
    moment_volume: Any,
    gains: Any,
    steps: Any,
    first: float,
    second: float,
    floors: Any,
    floor_gain: float,
    result: Any,
) -> None:
    forces, moments, out = planes(force_volume), planes(moment_volume), planes(result)
    for job in prange(count_runs(out)):
        b, z, start, end = run_of(job, out)
        for i in range(start, end, WIDTH):
            fz = gains[0] * load(forces, (b, 0, z, i), 0)
            fy = gains[1] * load(forces, (b, 1, z, i), 0)
            fx = gains[2] * load(forces, (b, 2, z, i), 0)
            energy = second * load(moments, (b, 3, z, i), 0) + (1 - second) * (fz * fz + fy * fy + fx * fx)
            store(moments, (b, 3, z, i), energy)
            scale = 1 / (sqrt(energy) + floor_gain * floors[b])
            for axis, pull in ((0, fz), (1, fy), (2, fx)):
                mean = first * load(moments, (b, axis, z, i), 0) + (1 - first) * pull
                store(moments, (b, axis, z, i), mean)
                store(out, (b, axis, z, i), steps[axis] * mean * scale)
