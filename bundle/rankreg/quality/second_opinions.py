"""Further registrations of a pair, on coarse voxels. Each costs as much as a small pair does, so they are rare."""

import dataclasses
import functools

import numpy as np

from rankreg.geometry.transform import Transform
from rankreg.preprocessing.scan import Scan
from rankreg.quality.comparison import CHANCE_AGREEMENT, Comparison, size_mm
from rankreg.registration.pairwise import Solver
from rankreg.registration.planning.choices import Choices

_SIDE = {2: 96, 3: 36}  # voxels across the smaller scan
_MIDDLE_SIGMA = 0.2  # of the scan's size
_TINY = 1e-9


class SecondOpinions:
    """Each is planned anew with a full search, so it owes nothing to the start or the plan of the result in doubt."""

    def __init__(self, fixed: Scan, moving: Scan, choices: Choices) -> None:
        self.size_mm = size_mm(fixed.grid, moving.grid)
        spacing_mm = self.size_mm / _SIDE[int(fixed.grid.spans.sum())]
        self.fixed, self.moving = _coarse(fixed, spacing_mm), _coarse(moving, spacing_mm)
        self.solver = Solver(choices=choices)

    @functools.cached_property
    def reverse(self) -> Transform:
        """From the moving scan to the fixed one."""
        [solution] = self.solver(self.moving, [self.fixed])
        return solution.transform

    def round_trip(self, result: Comparison) -> tuple[np.ndarray, float]:
        """How far the body's points end from where they began, by the result there and a new registration back.

        That is a map in millimetres on the comparison's grid, and its mean about the middle of the body.
        """
        points = result.grid.points_at(np.argwhere(result.body))
        errors_mm = np.zeros(result.grid.shape)
        errors_mm[result.body] = np.linalg.norm(self.reverse(result.transform(points)) - points, axis=1)
        off_centre = np.linalg.norm(points - points.mean(0), axis=1) / (_MIDDLE_SIGMA * self.size_mm)
        return errors_mm, float(np.average(errors_mm[result.body], weights=np.exp(-(off_centre**2) / 2) + _TINY))

    def mirror_lead(self) -> float:
        """How many times better the best mirror image of the moving scan agrees than that scan as it is.

        The fits are rigid, as a free field can draw nearly any scan onto another.
        """
        mirrors = [_mirrored(self.moving, axis) for axis in np.flatnonzero(self.moving.grid.spans).tolist()]
        trials = [self.solver.planner(self.fixed, moving).trials.rigid for moving in (self.moving, *mirrors)]
        as_it_is, *mirrored = (trial.agreement.mean + CHANCE_AGREEMENT for trial in trials)
        return max(mirrored) / as_it_is


def _coarse(scan: Scan, spacing_mm: float) -> Scan:
    """A level of the pyramid as a scan in its own right."""
    level = scan.reduced(spacing_mm)
    return dataclasses.replace(level, source=level.grid, zero=scan.zero, hounsfield=scan.hounsfield)


def _mirrored(scan: Scan, axis: int) -> Scan:
    weight = None if scan.weight is None else scan.weight.flip(2 + axis)
    return dataclasses.replace(scan, values=scan.values.flip(2 + axis), weight=weight)
