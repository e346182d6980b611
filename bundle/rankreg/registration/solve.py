"""Registration of moving scans to a fixed one, from their possible starts to their final transforms."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.networks import RegistrationNet
from rankreg.preprocessing.scan import Scan
from rankreg.registration.alignment import Alignment, AlignmentScorer
from rankreg.registration.optimizers import Anchored, Diffeomorphic, Update
from rankreg.registration.plan import Level, Plan
from rankreg.registration.planning.rules import derive_plan, refinement_levels
from rankreg.registration.race import Race, differ_in_shading, linear_rule
from rankreg.registration.solver import optimise
from rankreg.registration.stages.network import predict
from rankreg.registration.stages.unfolding import unfolded
from rankreg.registration.start import coarse_spacing, matched_centres, plain_starts


@dataclasses.dataclass(frozen=True)
class Solution:
    steps: list[Transform]  # the transform after each stage and level
    plan: Plan | None  # None if a network worked alone
    shaded: bool = False  # whether shading was taken out of the scans

    @functools.cached_property
    def transform(self) -> Transform:
        last = self.steps[-1]
        return last if last.is_linear else unfolded(last)

    @property
    def same_contrast(self) -> bool:
        return self.plan is None or self.plan.same_contrast

    @property
    def before(self) -> Transform:
        """The headers' placement, or matched centres for scans that lie apart."""
        grids = self.transform.fixed, self.transform.moving
        return Transform.linear(*grids, plain_starts(*(grid.reoriented() for grid in grids))[0])

    def fits(self, fixed: Scan, moving: Scan) -> list[Alignment]:
        """Before registration, and after each step."""
        return _judge(fixed, moving)([self.before, *self.steps[:-1], self.transform])

    def fit(self, fixed: Scan, moving: Scan) -> Alignment:
        return _judge(fixed, moving)([self.transform])[0]


@dataclasses.dataclass(frozen=True)
class Solver:
    """How to register: by a given `plan` or one derived with `choices`, and with a network first if there is one."""

    network: RegistrationNet | None = None
    refine: bool = True
    plan: Plan | None = None
    choices: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.plan.transform if self.plan else self.choices.get("transform", "deformable")

    @property
    def labelled(self) -> bool | None:
        """Whether the network learnt from labels; None if there is no network."""
        return None if self.network is None else "labelled" in self.network.traits

    def __call__(self, fixed: Scan, members: Sequence[Scan], initial: Transform | None = None) -> list[Solution]:
        """One solution for each member. A network sees them as one group, and the solver as a batch."""
        if self.network is not None and not self.refine:
            starts = [initial or _centred(fixed.source, member.source) for member in members]
            return [Solution([found], None) for found in predict(fixed, members, starts, self.network)]
        races = [self.race(fixed, member, initial) for member in members]
        steps = [[race.winner] for race in races]
        if self.network is not None:
            steps = [[found] for found in predict(fixed, members, [race.winner for race in races], self.network)]
        solutions = {}
        for batch, plan in sharing_a_plan(races):
            levels, rule = self._remaining(plan, initial)
            shaded = any(differ_in_shading(fixed, members[n], races[n]) for n in batch)
            target, *scans = (scan.bias_corrected if shaded else scan for scan in (fixed, *(members[n] for n in batch)))
            for level in levels:
                found = optimise(target, scans, [steps[n][-1] for n in batch], [level], rule)
                for n, transform in zip(batch, found, strict=True):
                    steps[n].append(transform)
            for n in batch:
                if plan.transform != "deformable":
                    steps[n][-1] = _best_linear(fixed, members[n], [*races[n].starts.trusted, steps[n][-1]], plan)
                solutions[n] = Solution(steps[n], plan, shaded)
        return [solutions[n] for n in range(len(members))]

    def _remaining(self, plan: Plan, initial: Transform | None) -> tuple[Sequence[Level], type[Update]]:
        """The levels that follow the race, and their rule."""
        if plan.transform != "deformable":
            return plan.linear[1:], linear_rule(plan)
        if self.network is not None:
            return refinement_levels(plan, bool(self.labelled)), Anchored
        return plan.deformable[1:] if initial is None or initial.is_linear else plan.deformable[-1:], Diffeomorphic

    def race(self, fixed: Scan, moving: Scan, initial: Transform | None = None) -> Race:
        planned = self.plan or functools.partial(derive_plan, fixed, moving, **self.choices)
        return Race.run(fixed, moving, planned, initial)


def judged_spacing(fixed: Grid, moving: Grid) -> float:
    """The voxel size at which results are measured: about 40 across the smaller scan, if it has as many."""
    return max(coarse_spacing(fixed, moving) / 3, fixed.mean_of(fixed.spacing_mm))


def _judge(fixed: Scan, moving: Scan) -> AlignmentScorer:
    return AlignmentScorer(fixed, moving, judged_spacing(fixed.grid, moving.grid))


def _centred(fixed: Grid, moving: Grid) -> Transform:
    return Transform.linear(fixed, moving, matched_centres(fixed.reoriented(), moving.reoriented()))


def sharing_a_plan(races: Sequence[Race]) -> Iterator[tuple[list[int], Plan]]:
    """The members of the fixed scan's contrast, and those of another, each with the plan of their median noise."""
    for same_contrast in (True, False):
        if batch := [n for n, race in enumerate(races) if race.plan.same_contrast == same_contrast]:
            yield batch, median_plan([races[n].plan for n in batch])


def median_plan(plans: Sequence[Plan]) -> Plan:
    return sorted(plans, key=lambda plan: plan.noise)[len(plans) // 2]


def _best_linear(fixed: Scan, moving: Scan, results: Sequence[Transform], plan: Plan) -> Transform:
    """A linear result that fits no better than a trusted start gives way to it."""
    fits = AlignmentScorer(fixed, moving, plan.linear[-1].spacing_mm)(results)
    return results[int(np.argmax([fit.score(plan.same_contrast) for fit in fits]))]
