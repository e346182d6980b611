"""Displacement fields on grids of one extent, alone and in groups."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from rankreg.ops import filters
from rankreg.ops.constants import per_axis
from rankreg.ops.dispatch import fused, kernel, output, tracked
from rankreg.ops.lanes import WIDTH, load, store
from rankreg.ops.runs import count_runs, planes, rows_and_columns, run_of
from rankreg.ops.sampling import matrix_rows, positions, times


def resize_field(field: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The same displacement on a grid of another shape, in that grid's voxels."""
    old = tuple(field.shape[2:])
    if old == shape:
        return field
    return filters.resize(old, shape)(field * per_axis((shape[axis] / old[axis] for axis in range(3)), field))


def turned(field: Tensor, matrix: np.ndarray, ramp: np.ndarray | None = None, reuse: bool = False) -> Tensor:
    """A field's vectors times the linear part of a 4×4 `matrix`, plus the 4×4 `ramp` times each voxel's index.

    With `reuse`, the result may take the field's own memory.
    """
    matrices = np.array([matrix, np.zeros((4, 4)) if ramp is None else ramp], np.float32)
    matrices[0, :, 3] = 0
    if not fused(field) or tracked(field):
        turn, slopes = torch.from_numpy(matrices).to(field).split(1)
        vectors = (turn[:, :3, :3, None, None, None] * field[:, None]).sum(2)  # TF32 would round a matrix product
        return vectors + positions(None, slopes, field.shape[2:], field)
    out = field if reuse and field.is_contiguous() else output(field.shape)
    _turned(field, matrices, out)
    return out


@kernel
def _turned(vectors: Any, matrices: Any, result: Any) -> None:
    field, out, columns = planes(vectors), planes(result), result.shape[4]
    for job in prange(count_runs(out)):
        b, z, first, end = run_of(job, out)
        turn, ramp = matrix_rows(matrices, 0), matrix_rows(matrices, 1)
        for i in range(first, end, WIDTH):
            y, x = rows_and_columns(i, first, columns)
            uz, uy, ux = load(field, (b, 0, z, i), 0), load(field, (b, 1, z, i), 0), load(field, (b, 2, z, i), 0)
            for c in range(3):
                store(out, (b, c, z, i), times(turn[c], uz, uy, ux) + times(ramp[c], z, y, x))


def group_mean(volumes: Tensor, members: int) -> Tensor:
    """For a batch made of groups that follow one another: each entry replaced by its group's mean."""
    return volumes.unflatten(0, (-1, members)).mean(1).repeat_interleave(members, 0)
