"""Several transforms, one after another.

A chain is evaluated at points. No step is sampled on another step's grid, where it may be zero or too fine to hold.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.resampling import Lookup
from rankreg.geometry.transform import Transform, add_linear, turned
from rankreg.io.paths import FilePath

NOWHERE = Grid((1, 1, 1), np.eye(4))  # the grid of a transform that has none
_NODES_PER_SPAN, _MOST_NODES = 6, 128  # of the first guess at a B-spline's inverse, along an axis
_INVERSE_STEPS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class BoundedField:
    """A field of ITK or ANTs, which moves no point outside its grid."""

    transform: Transform

    def covers(self, points: np.ndarray) -> np.ndarray:
        indices = self.transform.fixed.indices_of(points)
        return np.all((indices >= -0.5) & (indices < np.subtract(self.transform.fixed.shape, 0.5)), axis=1)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        grid = self.transform.fixed
        nearest = grid.points_at(np.clip(grid.indices_of(points), 0, np.subtract(grid.shape, 1)))
        return points + self.covers(points)[:, None] * (self.transform(nearest) - nearest)

    def inverse(self) -> "Inverse":
        return Inverse(self, self.transform.inverse())


@dataclasses.dataclass(frozen=True, eq=False)
class Spline:
    """ITK's B-spline transform, which moves no point outside the support of its control points."""

    coefficients: np.ndarray  # (3, z, y, x), in RAS millimetres
    grid: Grid
    order: int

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
        sides = np.minimum(_NODES_PER_SPAN * np.array(self.grid.shape), np.maximum(self.grid.shape, _MOST_NODES))
        nodes = self.grid.resized(np.where(self.grid.spans, sides, 1))
        return Inverse(self, field_transform(_offsets_mm(self.extended, nodes), nodes, "a B-spline").inverse())


@dataclasses.dataclass(frozen=True, eq=False)
class Inverse:
    """The inverse of a field or a spline, found point by point from a sampled guess."""

    forward: BoundedField | Spline
    guess: Transform

    def __call__(self, points: np.ndarray) -> np.ndarray:
        smooth = self.forward.extended if isinstance(self.forward, Spline) else self.forward.transform
        aim, found = points, self.guess.interpolated(points)
        for _ in range(_INVERSE_STEPS):
            errors = points - smooth(found)
            if abs(errors).max(initial=0) < 1e-3 * self.guess.field_grid.spacing_mm.min():
                break
            aim = aim + 0.8 * errors
            found = self.guess.interpolated(aim)
        is_moved = self.forward.covers(found) | self.forward.covers(points)
        return np.where(is_moved[:, None], found, points)

    def inverse(self) -> BoundedField | Spline:
        return self.forward


Step = Transform | BoundedField | Spline | Inverse


@dataclasses.dataclass(frozen=True, eq=False)
class Chain:
    """A fixed point goes through the first step, then the second, and so on."""

    steps: Sequence[Step]

    def __call__(self, points_mm: np.ndarray) -> np.ndarray:
        points = np.asarray(points_mm, np.float64).reshape(-1, 3)
        for step in self.steps:
            points = step(points)
        return points

    def inverse(self) -> "Chain":
        return Chain([step.inverse() for step in reversed(self.steps)])

    @property
    def grid(self) -> Grid | None:
        """The grid in the fixed space that the first step brings, if it does."""
        first = self.steps[0].transform if isinstance(self.steps[0], BoundedField) else self.steps[0]
        return first.fixed if isinstance(first, Transform) and first.fixed.voxels > 1 else None

    @property
    def is_linear(self) -> bool:
        return all(isinstance(step, Transform) and step.is_linear for step in self.steps)

    @property
    def is_planar(self) -> bool:
        """Whether this is a map of 2-D images, for which points need no z."""
        return all(map(_is_planar, self.steps))

    def lookup(self, source: Grid, target: Grid) -> Lookup:
        if (whole := self._joined(target)) is not None:
            return whole.lookup(source, target, whole.field)
        return Lookup.of(target, lambda indices: source.indices_of(self(target.points_at(indices))))

    def on(self, grid: Grid) -> Transform:
        """As one transform, which is exact at the voxels of `grid`."""
        whole = self._joined(grid) or field_transform(_offsets_mm(self, grid), grid, "this chain")
        return dataclasses.replace(whole, fixed=grid)

    def _joined(self, target: Grid) -> Transform | None:
        """The same map as one transform, where that loses nothing: one field at most, between matrices."""
        steps = list(self.steps)
        if isinstance(steps[0], BoundedField) and steps[0].transform.fixed.matches(target):
            steps[0] = steps[0].transform
        transforms = [step for step in steps if isinstance(step, Transform)]
        if len(transforms) < len(steps) or sum(not step.is_linear for step in transforms) > 1:
            return None
        return functools.reduce(Transform.then, transforms)


def _is_planar(step: Step) -> bool:
    if isinstance(step, Inverse):
        return _is_planar(step.forward)
    if isinstance(step, Spline):
        return step.grid.ndim == 2
    transform = step.transform if isinstance(step, BoundedField) else step
    return (transform.inverse_of or transform).is_planar


def _offsets_mm(mapping: Callable[[np.ndarray], np.ndarray], grid: Grid) -> np.ndarray:
    offsets = np.empty((3, *grid.shape), np.float32)
    for planes, indices in grid.slabs():
        points = grid.points_at(indices)
        offsets[:, planes] = (mapping(points) - points).T.reshape(3, -1, *grid.shape[1:])
    return offsets


def field_transform(offsets_mm: np.ndarray, grid: Grid, name: FilePath) -> Transform:
    """From RAS displacements (3, z, y, x), which are used up.

    Their best linear fit becomes the matrix. The remainder is small, and so can be refined and inverted.
    """
    offsets, slopes = torch.from_numpy(offsets_mm)[None], np.eye(4)
    by_plane = offsets[0].mean((2, 3)).double(), offsets[0].mean(1).double()
    profiles = by_plane[0], by_plane[1].mean(2), by_plane[1].mean(1)
    for axis in np.flatnonzero(grid.spans):
        slopes[:3, axis] = np.polyfit(np.arange(grid.shape[axis]), profiles[axis].T.numpy(), 1)[0]
    slopes[:3, :3] *= grid.spans
    slopes[:3, 3] = profiles[0].mean(1).numpy() - slopes[:3, :3] @ np.subtract(grid.shape, 1) / 2
    matrix = np.eye(4)
    matrix[:3] += slopes[:3] @ grid.inverse
    add_linear(offsets[0], -slopes)
    field = turned(offsets, np.linalg.inv(invertible(matrix, name) @ grid.affine))
    return Transform(grid, NOWHERE, matrix, field, grid)


def invertible(matrix: np.ndarray, name: FilePath) -> np.ndarray:
    if not np.isfinite(matrix).all() or np.linalg.cond(matrix[:3, :3]) > 1e6:
        raise InputError(f"{name}: this transform flattens space, and cannot be inverted")
    return matrix
