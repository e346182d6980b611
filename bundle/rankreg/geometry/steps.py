"""The steps of a chain: maps of points (n, 3) in RAS millimetres, as files hold them.

They need NumPy alone, so that a command which moves points does not wait for torch.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.io.paths import FilePath

PointMap = Callable[[np.ndarray], np.ndarray]
NOWHERE = Grid((1, 1, 1), np.eye(4))  # the grid of a transform that has none
_NEWTON_STEPS, _SHRINK = 60, 0.85
_TOLERANCE_VOX, _PROBE_VOX = 1e-3, 0.02  # of an inverse; and the step over which a slope is measured
_NEVER_FLAT = 1e-6 * np.eye(3)  # a field of another tool may fold
_VOXELS_A_SPAN = 8  # what counts as a voxel, between the control points of a B-spline


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """p ↦ matrix (p + u(p)). `vectors` holds u as (3, z, y, x) in the voxels of `grid`, and repeats its border."""

    matrix: np.ndarray
    vectors: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((3, 1, 1, 1), np.float32))
    grid: Grid = NOWHERE

    @classmethod
    def of(cls, offsets_mm: np.ndarray, grid: Grid, name: FilePath) -> "Field":
        """From RAS displacements (3, z, y, x), which are used up.

        Their best linear fit becomes the matrix. The remainder is small, and so can be refined and inverted.
        """
        slopes, matrix = _linear_fit(offsets_mm), np.eye(4)
        matrix[:3] += slopes @ grid.inverse
        to_voxels = np.linalg.inv(invertible(matrix, name) @ grid.affine)[:3, :3].astype(np.float32)
        in_plane = (slopes[:, 1:3] @ np.indices(grid.shape[1:]).reshape(2, -1)).astype(np.float32)
        for z, plane in enumerate(offsets_mm.swapaxes(0, 1)):
            rest = plane.reshape(3, -1) - in_plane
            rest -= (slopes[:, :1] * z + slopes[:, 3:]).astype(np.float32)
            plane[:] = (to_voxels @ rest).reshape(plane.shape)
        return cls(matrix, offsets_mm, grid)

    @classmethod
    def sampled(cls, mapping: PointMap, grid: Grid, name: str) -> "Field":
        """The field that agrees with any map at the voxels of `grid`."""
        offsets = np.empty((3, *grid.shape), np.float32)
        for planes, indices in grid.slabs():
            points = grid.points_at(indices)
            offsets[:, planes] = (mapping(points) - points).T.reshape(3, -1, *grid.shape[1:])
        return cls.of(offsets, grid, name)

    @property
    def is_linear(self) -> bool:
        return self.grid.voxels == 1

    @property
    def is_planar(self) -> bool:
        """Whether this is a map of 2-D images, for which points need no z."""
        if self.is_linear:
            return np.allclose(self.matrix[:2, 2], 0) and np.allclose(self.matrix[2], [0, 0, 1, 0])
        return self.grid.ndim == 2

    def __call__(self, points: np.ndarray) -> np.ndarray:
        indices, onward = self.grid.indices_of(points), self.matrix @ self.grid.affine
        if not self.is_linear:
            indices = indices + values_at(self.vectors, indices)
        return indices @ onward[:3, :3].T + onward[:3, 3]

    def inverse(self) -> "Field | Inverse":
        return Field(np.linalg.inv(self.matrix)) if self.is_linear else Inverse(self)

    def preimages(self, points: np.ndarray) -> np.ndarray:
        """The points that this map takes to `points`."""
        return _solved(self, points, Field(np.linalg.inv(self.matrix))(points), self.grid.spacing_mm.min())


@dataclasses.dataclass(frozen=True, eq=False)
class BoundedField:
    """A field of ITK or ANTs, which moves no point outside its grid."""

    field: Field
    is_linear = False

    @property
    def is_planar(self) -> bool:
        return self.field.is_planar

    def covers(self, points: np.ndarray) -> np.ndarray:
        indices = self.field.grid.indices_of(points)
        return np.all((indices >= -0.5) & (indices < np.subtract(self.field.grid.shape, 0.5)), axis=1)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        grid = self.field.grid
        nearest = grid.points_at(np.clip(grid.indices_of(points), 0, np.subtract(grid.shape, 1)))
        return points + self.covers(points)[:, None] * (self.field(nearest) - nearest)

    def inverse(self) -> "Inverse":
        return Inverse(self)

    def preimages(self, points: np.ndarray) -> np.ndarray:
        return _where_covered(self.covers, self.field.preimages(points), points)


@dataclasses.dataclass(frozen=True, eq=False)
class Spline:
    """ITK's B-spline transform, which moves no point outside the support of its control points."""

    coefficients: np.ndarray  # (3, z, y, x), in RAS millimetres
    grid: Grid
    order: int
    is_linear = False

    @property
    def is_planar(self) -> bool:
        return self.grid.ndim == 2

    def covers(self, points: np.ndarray) -> np.ndarray:
        offsets = abs(self.grid.indices_of(points) - np.subtract(self.grid.shape, 1) / 2)
        return (offsets <= np.subtract(self.grid.shape, self.order) / 2 + 1e-9)[:, self.grid.spans].all(1)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        inside, moved = self.covers(points), points.copy()
        moved[inside] = self.extended(points[inside])
        return moved

    def extended(self, points: np.ndarray) -> np.ndarray:
        """The map with no edge: beyond the support, the last control points repeat."""
        from scipy.ndimage import map_coordinates

        indices = self.grid.indices_of(points).T
        settings = {"order": self.order, "prefilter": False, "mode": "nearest"}
        return points + np.column_stack([map_coordinates(part, indices, **settings) for part in self.coefficients])

    def inverse(self) -> "Inverse":
        return Inverse(self)

    def preimages(self, points: np.ndarray) -> np.ndarray:
        found = _solved(self.extended, points, points, self.grid.spacing_mm.min() / _VOXELS_A_SPAN)
        return _where_covered(self.covers, found, points)


@dataclasses.dataclass(frozen=True, eq=False)
class Inverse:
    """The inverse of a field or a spline. It is found point by point, so its cost does not grow with the field."""

    forward: Field | BoundedField | Spline
    is_linear = False

    @property
    def is_planar(self) -> bool:
        return self.forward.is_planar

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.forward.preimages(points)

    def inverse(self) -> Field | BoundedField | Spline:
        return self.forward


def values_at(volume: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The channels of (c, z, y, x), interpolated linearly at indices (n, 3), as (n, c). The border repeats."""
    _, _, height, width = volume.shape
    last, strides = np.subtract(volume.shape[1:], 1), np.array([height * width, width, 1])
    clamped = np.fmin(np.fmax(indices, 0), last).T
    lower = np.minimum(clamped.astype(np.intp), np.maximum(last - 1, 0)[:, None])
    corners = np.tensordot(strides * (last > 0), np.indices((2, 2, 2)), 1)
    values = volume.reshape(len(volume), -1).take(corners[..., None] + strides @ lower, 1)  # (c, 2, 2, 2, n)
    for fraction in (clamped - lower).astype(volume.dtype):
        values = values[:, 0] + fraction * (values[:, 1] - values[:, 0])
    return values.T


def slopes_at(mapping: PointMap, points: np.ndarray, mapped: np.ndarray, step_mm: float) -> np.ndarray:
    """The Jacobian matrices (n, 3, 3) of a map that takes `points` to `mapped`."""
    return np.stack([mapping(points + step) - mapped for step in step_mm * np.eye(3)], 2) / step_mm


def invertible(matrix: np.ndarray, name: FilePath) -> np.ndarray:
    if not np.isfinite(matrix).all() or np.linalg.cond(matrix[:3, :3]) > 1e6:
        raise InputError(f"{name}: this transform flattens space, and cannot be inverted")
    return matrix


def _solved(mapping: PointMap, targets: np.ndarray, guess: np.ndarray, voxel_mm: float) -> np.ndarray:
    """Newton's method. Its steps have a limit that shrinks, so no point can circle between the cells of a field."""
    found, unsolved = guess.copy(), np.arange(len(guess))
    longest_mm = np.linalg.norm(targets - mapping(guess), axis=1) + voxel_mm
    for attempt in range(_NEWTON_STEPS):
        mapped = mapping(found[unsolved])
        misses = np.linalg.norm(targets[unsolved] - mapped, axis=1) > _TOLERANCE_VOX * voxel_mm
        unsolved, mapped = unsolved[misses], mapped[misses]
        if not len(unsolved):
            break
        slopes = slopes_at(mapping, found[unsolved], mapped, _PROBE_VOX * voxel_mm) + _NEVER_FLAT
        steps = np.linalg.solve(slopes, (targets[unsolved] - mapped)[..., None])[..., 0]
        allowed = longest_mm[unsolved] * _SHRINK**attempt / np.linalg.norm(steps, axis=1)
        found[unsolved] += steps * np.minimum(allowed, 1)[:, None]
    return found


def _where_covered(covers: PointMap, found: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A point stays where it is if neither it nor its preimage lies where the map acts."""
    return np.where((covers(found) | covers(points))[:, None], found, points)


def _linear_fit(offsets: np.ndarray) -> np.ndarray:
    """The (3, 4) matrix whose product with each voxel's index comes nearest to (3, z, y, x)."""
    over_z = offsets.mean(1).astype(float)
    profiles = offsets.mean((2, 3)).astype(float), over_z.mean(2), over_z.mean(1)
    slopes = np.zeros((3, 4))
    for axis, side in enumerate(offsets.shape[1:]):
        if side > 1:
            slopes[:, axis] = np.polyfit(np.arange(side), profiles[axis].T, 1)[0]
    slopes[:, 3] = profiles[0].mean(1) - slopes[:, :3] @ np.subtract(offsets.shape[1:], 1) / 2
    return slopes
