"""What every format is read into and written from."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rankreg.errors import InputError

MAX_VOXELS = 2**28
FLIP_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # turns LPS into RAS, and back
Kind = Literal["scalar", "series", "colour", "vectors", "channels", "layers"]  # what the components of a voxel are
Wanted = Literal["image", "field", "anything"]  # a reader refuses all else from the header alone
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


@dataclasses.dataclass(frozen=True)
class Timing:
    """When each frame of a series was taken. The unit is "s", "ms" or "us"; any other counts no time."""

    times: tuple[float, ...]
    unit: str = ""

    @classmethod
    def even(cls, count: int, step: float = 1, start: float = 0, unit: str = "") -> "Timing":
        return cls(tuple(start + step * index for index in range(count)), unit)

    @property
    def step(self) -> float:
        """The mean time from one frame to the next."""
        return (self.times[-1] - self.times[0]) / max(len(self.times) - 1, 1)

    @property
    def seconds(self) -> tuple[float, ...] | None:
        return tuple(time * _SECONDS[self.unit] for time in self.times) if self.unit in _SECONDS else None


class Segment(NamedTuple):
    """A structure among layers: the voxels of one layer that hold one value."""

    name: str
    layer: int
    value: int
    colour: tuple[float, ...]  # red, green and blue, from 0 to 1


@dataclasses.dataclass(frozen=True)
class Volume:
    """Voxels as (component, k, j, i), the order in which files store them."""

    array: np.ndarray
    affine: np.ndarray  # (i, j, k) to RAS millimetres
    ndim: int = 3
    notes: tuple[str, ...] = ()  # what the reader had to decide
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)  # of the segments of a label map
    kind: Kind = "scalar"
    timing: Timing | None = None
    segments: tuple[Segment, ...] = ()
    origins: np.ndarray | None = None  # of each slice, (k, 3), if they are not where `affine` puts them
    nifti_header: Any = None  # whose qform and sform placed it, so that results on its grid can repeat them
    whole_map: bool = False  # a field of rankreg's, which holds the linear part too

    @property
    def is_rectangular(self) -> bool:
        return self.origins is None and skew_of(self.affine[:3, : self.ndim]) <= 1e-3

    def placement_in_itk(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The origin, spacing and direction, in LPS. A 2-D image keeps the in-plane part of its direction."""
        affine, ndim = FLIP_LPS @ self.affine, self.ndim
        direction = affine[:ndim, :ndim] / np.linalg.norm(affine[:ndim, :ndim], axis=0)
        return affine[:ndim, 3], np.linalg.norm(affine[:3, :ndim], axis=0), direction


def check_size(size: Sequence[int], name: str, copies: int = 1) -> None:
    """Refuse, from the header alone, what is not one image of a size that can be held."""
    text = "×".join(map(str, size))
    if len(size) < 2 or sum(side > 1 for side in size[:3]) < 2 or min(*size, copies) < 1:
        raise InputError(f"{name}: {text} voxels are not a 2-D or 3-D image")
    if math.prod(size[3:]) > 1:
        raise InputError(f"{name}: a {text} series, where one volume is needed; save one volume of it")
    if math.prod(size) * copies > MAX_VOXELS:
        raise InputError(f"{name}: {text}{f'×{copies}' * (copies > 1)} voxels are over the limit of {MAX_VOXELS:,}")


def check_wanted(size: Sequence[int], components: int, kind: Kind, wanted: Wanted, name: str) -> None:
    """Refuse a header of another kind than is wanted, or of too many voxels."""
    if wanted == "field" and kind != "vectors":
        raise InputError(f"{name}: not a displacement field, which has the shape (X, Y, Z, 1, 3)")
    if wanted == "image" and kind == "series":
        check_size((*size, 1)[:3] + (components,), name)
    if wanted == "image" and kind in ("vectors", "channels"):
        like = ", as a displacement field does" * (kind == "vectors")
        raise InputError(f"{name}: holds {components} values a voxel{like}, where one is needed")
    check_size(size, name, 1 if kind in ("vectors", "colour") else components)


def kind_of(components: int, ndim: int, dtype: np.dtype, name: str) -> Kind:
    """What several values a voxel are, in a file that does not say."""
    if components == 1:
        return "scalar"
    if components in (3, 4) and dtype.kind == "u":
        return "colour"
    if components in (6, 9) and dtype.kind == "f":
        raise tensors_refused(name)
    return "vectors" if components == ndim and dtype.kind != "u" else "channels"


def tensors_refused(name: str) -> InputError:
    return InputError(f"{name}: holds tensors, which rankreg cannot turn; resample the scans, and fit them again")


def check_axes(axes_mm: np.ndarray, name: str) -> None:
    """Refuse steps (the columns) that span no grid."""
    lengths = np.linalg.norm(axes_mm, axis=0)
    if not (np.isfinite(lengths).all() and lengths.all()) or np.linalg.cond(axes_mm / lengths) > 100:
        raise InputError(f"{name}: its header gives no valid voxel size and direction")


def skew_of(axes_mm: np.ndarray) -> float:
    """The largest cosine between two steps (the columns): 0 on a rectangular grid."""
    direction = axes_mm / np.linalg.norm(axes_mm, axis=0)
    return float(abs(direction.T @ direction - np.eye(direction.shape[1])).max())
