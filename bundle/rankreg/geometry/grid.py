"""Where voxels lie in the world."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rankreg.io.volume import Volume

Box = tuple[slice, ...]
_REVERSED = [2, 1, 0, 3]  # files count (i, j, k); arrays count (z, y, x)
_SLAB_VOXELS = 2**16
_THICK = 2.0  # slices this many times as thick as their pixels are wide


def is_thick(spacing_mm: np.ndarray) -> bool:
    return bool(spacing_mm.max() > _THICK * spacing_mm.min())


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of `shape` voxels. `affine` takes an array index (z, y, x) to RAS millimetres.

    A 2-D image is a grid with one plane, at height zero. `slice_affine` keeps its header's placement for writing,
    and `nifti_header` the qform and sform that results on this grid repeat.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    slice_affine: np.ndarray | None = None
    nifti_header: Any = dataclasses.field(default=None, repr=False)

    @classmethod
    def of(cls, volume: Volume) -> "Grid":
        shape = volume.array.shape[1:]
        if volume.ndim == 3:
            return cls(shape, volume.affine[:, _REVERSED], None, volume.nifti_header)
        # As in ITK, a 2-D image keeps its spacing and the in-plane part of its direction.
        spacing, direction = np.linalg.norm(volume.affine[:3, :2], axis=0), volume.affine[:2, :2]
        if abs(np.linalg.det(direction)) < 1e-3 * spacing.prod():
            direction = np.eye(2)
        affine = np.diag([1.0, 1.0, spacing.min(), 1.0])
        affine[:2, :2], affine[:2, 3] = direction / np.linalg.norm(direction, axis=0) * spacing, volume.affine[:2, 3]
        return cls(shape, affine[:, _REVERSED], volume.affine, volume.nifti_header)

    @classmethod
    def centred(cls, shape: Sequence[int] | np.ndarray, axes_mm: np.ndarray, centre_mm: np.ndarray) -> "Grid":
        """The grid about a point, whose steps along z, y and x are the columns of `axes_mm`."""
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = axes_mm, centre_mm - axes_mm @ (np.subtract(shape, 1) / 2)
        return cls(tuple(int(side) for side in shape), affine)

    def volume(self, array: np.ndarray, **more: Any) -> Volume:
        """`array` placed on this grid, ready for writing."""
        affine = self.affine[:, _REVERSED] if self.slice_affine is None else self.slice_affine
        return Volume(array, affine, self.ndim, nifti_header=self.nifti_header, **more)

    def points_at(self, indices: np.ndarray) -> np.ndarray:
        """Where array indices (n, 3) lie, in RAS millimetres."""
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def indices_of(self, points_mm: np.ndarray) -> np.ndarray:
        return points_mm @ self.inverse[:3, :3].T + self.inverse[:3, 3]

    def slabs(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of planes with the indices (n, 3) of their voxels, few enough at a time to stay in the cache."""
        step = max(_SLAB_VOXELS // math.prod(self.shape[1:]), 1)
        for first in range(0, self.shape[0], step):
            planes = slice(first, min(first + step, self.shape[0]))
            indices = np.indices((planes.stop - first, *self.shape[1:]), np.float64).reshape(3, -1)
            indices[0] += first
            yield planes, indices.T

    @property
    def ndim(self) -> int:
        return 3 if self.slice_affine is None else 2

    @property
    def voxels(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @functools.cached_property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def direction(self) -> np.ndarray:
        return self.affine[:3, :3] / self.spacing_mm

    @property
    def extent_mm(self) -> np.ndarray:
        return self.spacing_mm * self.shape

    @functools.cached_property
    def centre_mm(self) -> np.ndarray:
        return self.affine[:3] @ [*np.subtract(self.shape, 1) / 2, 1]

    @functools.cached_property
    def spans(self) -> np.ndarray:
        """Which axes have more than one voxel."""
        return np.greater(self.shape, 1)

    @property
    def slice_axis(self) -> int:
        """The axis across the slices: one of a single voxel, or else the coarsest, and the first of equals."""
        return int(np.argmax(np.where(self.spans, (self.spacing_mm / self.spacing_mm.max()).round(3), np.inf)))

    @property
    def has_thick_slices(self) -> bool:
        return is_thick(self.spacing_mm[self.spans])

    def slices_first(self) -> "Grid":
        """The same voxels, with `slice_axis` first."""
        order = sorted(range(3), key=lambda axis: axis != self.slice_axis)
        return Grid(tuple(self.shape[axis] for axis in order), self.affine[:, [*order, 3]])

    def cropped(self, box: Box) -> "Grid":
        affine = self.affine.copy()
        affine[:, 3] = self.affine @ [*(part.start for part in box), 1]
        return Grid(tuple(part.stop - part.start for part in box), affine)

    def box(self, first: Sequence[float] | np.ndarray, last: Sequence[float] | np.ndarray) -> Box:
        """The voxels from one index to another, rounded outwards and kept within the grid. It is never empty."""
        ends = np.clip([np.floor(first), np.ceil(last)], 0, np.subtract(self.shape, 1)).astype(int)
        return tuple(slice(low, high + 1) for low, high in ends.T.tolist())

    def box_about(self, mask: np.ndarray, margin_vox: float | np.ndarray = 0) -> Box:
        """The box about the true voxels of a mask, of which there must be one."""
        ends = np.array([np.flatnonzero(mask.any(tuple({0, 1, 2} - {axis})))[[0, -1]] for axis in range(3)])
        return self.box(ends[:, 0] - margin_vox, ends[:, 1] + margin_vox)

    def mean_of(self, per_axis: np.ndarray) -> float:
        """The geometric mean over the axes that have more than one voxel."""
        return float(np.exp(np.log(per_axis[self.spans]).mean()))

    def resized(self, shape: Sequence[int] | np.ndarray) -> "Grid":
        """The same extent in another number of voxels."""
        return Grid.centred(shape, self.affine[:3, :3] * np.divide(self.shape, shape), self.centre_mm)

    def shape_at(self, spacing_mm: float | np.ndarray) -> tuple[int, ...]:
        """The shape that covers this extent at about that spacing. An axis keeps two voxels if it has them."""
        sides = np.where(self.spans, np.maximum(np.round(self.extent_mm / spacing_mm), 2), 1)
        return tuple(int(side) for side in sides)

    def standard_axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The order of axes, and those then to be flipped, that run nearest to superior, anterior and right.

        An axis of one voxel comes first, whichever way it points.
        """
        towards = self.direction[::-1].tolist()
        order = max(itertools.permutations(range(3)), key=lambda axes: sum(abs(towards[i][axes[i]]) for i in range(3)))
        axes = sorted(
            ((axis, towards[i][axis] < 0) for i, axis in enumerate(order)), key=lambda a: self.shape[a[0]] > 1
        )
        return tuple(axis for axis, _ in axes), tuple(i for i, (_, flipped) in enumerate(axes) if flipped)

    def reoriented(self) -> "Grid":
        """The same voxels, counted along `standard_axes`."""
        order, flipped = self.standard_axes()
        axes = self.affine[:3, order] * [-1 if axis in flipped else 1 for axis in range(3)]
        return Grid.centred([self.shape[axis] for axis in order], axes, self.centre_mm)

    def like(self, other: "Grid") -> "Grid":
        """This grid, to be written with as many dimensions as `other`."""
        return self if other.ndim == 3 else Grid(self.shape, self.affine, self.affine[:, _REVERSED])

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(other.inverse @ self.affine, np.eye(4), atol=1e-3)
