"""Registration of moving scans to a fixed one, from their possible starts to their final transforms."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.networks import RegistrationNet
from rankreg.registration.fit import Fit, Judge
from rankreg.registration.learned import predict
from rankreg.registration.plan import Level, Plan
from rankreg.registration.planner import derive_plan, refinement_levels
from rankreg.registration.pyramid import optimise
from rankreg.registration.race import Race, linear_rule
from rankreg.registration.scan import Scan
from rankreg.registration.start import coarse_spacing, matched_centres, plain_starts
from rankreg.registration.unfold import unfolded
from rankreg.registration.updates import Anchored, Diffeomorphic, Update


@dataclasses.dataclass(frozen=True)
class Solution:
    steps: list[Transform]  # the transform after each stage and level
    plan: Plan | None  # None if a network worked alone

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
        return Transform.linear(*grids, plain_starts(*(grid.upright() for grid in grids))[0])

    def fits(self, fixed: Scan, moving: Scan) -> list[Fit]:
        """Before registration, and after each step."""
        return _judge(fixed, moving)([self.before, *self.steps[:-1], self.transform])

    def fit(self, fixed: Scan, moving: Scan) -> Fit:
        return _judge(fixed, moving)([self.transform])[0]


@dataclasses.dataclass(frozen=True)
class Solver:
    """How to register: by a given `plan` or one derived with `choices`, and with a network first if there is one."""

    network: RegistrationNet | None = None
    refine: bool = True
    plan: Plan | None = None
    choices: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.plan.transform if self.plan else self.choices.get("transform", "deformable")

    @property
    def labelled(self) -> bool | None:
        """Whether the network learnt from labels; None if there is no network."""
        return None if self.network is None else "labelled" in self.network.traits

    def __call__(self, fixed: Scan, members: Sequence[Scan], initial: Transform | None = None) -> list[Solution]:
        """One solution for each member. A network sees them as one group; the solver takes them in turn."""
        if self.network is not None and not self.refine:
            starts = [initial or _centred(fixed.source, member.source) for member in members]
            return [Solution([found], None) for found in predict(fixed, members, starts, self.network)]
        races = [self.race(fixed, member, initial) for member in members]
        if self.network is None:
            return [
                Solution(_finished(fixed, member, race), race.plan) for member, race in zip(members, races, strict=True)
            ]
        solutions = []
        predictions = predict(fixed, members, [race.winner for race in races], self.network)
        for member, race, found in zip(members, races, predictions, strict=True):
            levels = refinement_levels(race.plan, bool(self.labelled))
            solutions.append(Solution(_through(fixed, member, found, levels, Anchored), race.plan))
        return solutions

    def race(self, fixed: Scan, moving: Scan, initial: Transform | None = None) -> Race:
        planned = self.plan or functools.partial(derive_plan, fixed, moving, **self.choices)
        return Race.run(fixed, moving, planned, initial)


def _judge(fixed: Scan, moving: Scan) -> Judge:
    return Judge(
        fixed, moving, max(coarse_spacing(fixed.grid, moving.grid) / 3, fixed.grid.mean_of(fixed.grid.spacing_mm))
    )


def _centred(fixed: Grid, moving: Grid) -> Transform:
    return Transform.linear(fixed, moving, matched_centres(fixed.upright(), moving.upright()))


def _through(
    fixed: Scan, moving: Scan, start: Transform, levels: Sequence[Level], rule: type[Update]
) -> list[Transform]:
    steps = [start]
    for level in levels:
        steps += optimise(fixed, moving, steps[-1:], [level], rule)
    return steps


def _finished(fixed: Scan, moving: Scan, race: Race) -> list[Transform]:
    """The levels after the first. A linear result that fits no better than a trusted start gives way to it."""
    plan, trusted = race.plan, race.starts.trusted
    if plan.transform == "deformable":
        levels = plan.deformable[1:] if trusted[0].is_linear else plan.deformable[-1:]
        return _through(fixed, moving, race.winner, levels, Diffeomorphic)
    steps = _through(fixed, moving, race.winner, plan.linear[1:], linear_rule(plan))
    results = trusted + steps[-1:]
    fits = Judge(fixed, moving, plan.linear[-1].spacing_mm)(results)
    return [*steps[:-1], results[np.argmax([fit.score(plan.same_contrast) for fit in fits])]]
