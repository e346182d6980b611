"""Several transforms, one after another.

A chain is evaluated at points. No step is sampled on another step's grid, where it may be zero or too fine to hold.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.steps import BoundedField, Field, Inverse, Spline

if TYPE_CHECKING:
    from rankreg.geometry.transform import Transform

type Step = Transform | Field | BoundedField | Spline | Inverse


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
        first = self.steps[0].field if isinstance(self.steps[0], BoundedField) else self.steps[0]
        if isinstance(first, Spline | Inverse):
            return None
        grid = first.grid if isinstance(first, Field) else first.fixed
        return grid if grid.voxels > 1 else None

    @property
    def is_linear(self) -> bool:
        return all(step.is_linear for step in self.steps)

    @property
    def is_planar(self) -> bool:
        """Whether this is a map of 2-D images, for which points need no z."""
        return all(step.is_planar for step in self.steps)
