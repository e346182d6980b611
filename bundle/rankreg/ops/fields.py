"""Displacement fields on grids of one extent, alone and in groups."""

from torch import Tensor

from rankreg.ops import filters
from rankreg.ops.constants import per_axis


def resize_field(field: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The same displacement on a grid of another shape, in that grid's voxels."""
    old = tuple(field.shape[2:])
    if old == shape:
        return field
    return filters.resize(old, shape)(field * per_axis((shape[axis] / old[axis] for axis in range(3)), field))


def group_mean(volumes: Tensor, members: int) -> Tensor:
    """For a batch made of groups that follow one another: each entry replaced by its group's mean."""
    return volumes.unflatten(0, (-1, members)).mean(1).repeat_interleave(members, 0)
