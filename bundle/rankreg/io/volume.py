"""What every format is read into and written from."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from rankreg.errors import InputError

MAX_VOXELS = 2**28
FLIP_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # turns LPS into RAS, and back


@dataclasses.dataclass(frozen=True)
class Volume:
    """Voxels as (component, k, j, i), the order in which files store them."""

    array: np.ndarray
    affine: np.ndarray  # (i, j, k) to RAS millimetres
    ndim: int = 3
    notes: tuple[str, ...] = ()  # what the reader had to decide
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)  # of the segments of a label map


def check_size(size: Sequence[int], name: str, copies: int = 1) -> None:
    """Refuse, from the header alone, what is not one image of a size that can be held."""
    text = "×".join(map(str, size))
    if len(size) < 2 or sum(side > 1 for side in size[:3]) < 2 or min(size) < 1:
        raise InputError(f"{name}: {text} voxels are not a 2-D or 3-D image")
    if math.prod(size[3:]) > 1:
        raise InputError(f"{name}: a {text} series, where one volume is needed; save one volume of it")
    if math.prod(size) * copies > MAX_VOXELS:
        raise InputError(f"{name}: {text}{f'×{copies}' * (copies > 1)} voxels are over the limit of {MAX_VOXELS:,}")


def check_axes(axes_mm: np.ndarray, name: str) -> None:
    """Refuse steps (the columns) that are not a rectangular grid's. ITK could not place a field on any other."""
    lengths = np.linalg.norm(axes_mm, axis=0)
    if not (np.isfinite(lengths).all() and lengths.all()):
        raise InputError(f"{name}: its header gives no valid voxel size and direction")
    direction = axes_mm / lengths
    if abs(direction.T @ direction - np.eye(len(lengths))).max() > 1e-3:
        raise InputError(f"{name}: its grid is sheared (gantry tilt?); resample it to a rectangular grid first")
