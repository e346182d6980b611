"""Local change of volume."""

import numpy as np
from torch import Tensor

from rankreg.geometry.transform import Transform
from rankreg.ops.regularity import jacobian


def jacobian_determinant(transform: Transform) -> Tensor:
    """The moving volume that each unit of fixed volume maps to, as (z, y, x) on `transform.field_grid`."""
    return jacobian(transform.field)[0, 0].mul_(float(np.linalg.det(transform.matrix)))


def jacobian_statistics(determinant: Tensor) -> dict[str, float]:
    """The range, the share of voxels that fold, and the SD of the logarithm where they do not."""
    least, most = determinant.aminmax()
    positive = determinant.flatten() if least > 0 else determinant[determinant > 0]
    spread = positive.log().std(correction=0) if len(positive) else 0
    values = {"min": least, "max": most, "log_sd": spread}
    folded = 1 - len(positive) / determinant.numel()
    return {name: round(float(value), 4) for name, value in values.items()} | {"folded": folded}
