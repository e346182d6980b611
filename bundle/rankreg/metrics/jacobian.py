"""Local change of volume."""

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.transform import Transform


def jacobian_determinant(transform: Transform) -> Tensor:
    """The moving volume that each unit of fixed volume maps to, as (z, y, x) on `transform.field_grid`."""
    field = transform.field[0]
    columns = [
        torch.gradient(field, dim=axis + 1)[0] if side > 1 else torch.zeros_like(field)
        for axis, side in enumerate(transform.field_grid.shape)
    ]
    for axis, column in enumerate(columns):
        column[axis] += 1
    local = (columns[0] * torch.linalg.cross(columns[1], columns[2], dim=0)).sum(0)
    return local * float(np.linalg.det(transform.matrix))


def jacobian_statistics(determinant: Tensor) -> dict[str, float]:
    """The range, the share of voxels that fold, and the SD of the logarithm where they do not."""
    positive = determinant[determinant > 0]
    spread = positive.log().std(correction=0) if len(positive) else 0
    values = {"min": determinant.min(), "max": determinant.max(), "log_sd": spread}
    folded = 1 - len(positive) / determinant.numel()
    return {name: round(float(value), 4) for name, value in values.items()} | {"folded": folded}
