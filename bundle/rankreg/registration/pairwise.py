"""Registration of moving scans to a fixed one: by a user's plan, by a derived one, or with a network."""

import dataclasses
from collections.abc import Sequence

from rankreg.geometry.transform import Transform
from rankreg.losses.guidance import Guidance
from rankreg.networks import RegistrationNet
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.placement import plain_starts
from rankreg.registration.plan import Plan
from rankreg.registration.planning.measurements import Measurements
from rankreg.registration.planning.planner import Planner
from rankreg.registration.planning.rules import refinement
from rankreg.registration.planning.trials import Choices
from rankreg.registration.solution import Solution
from rankreg.registration.stages.initialization import Initialization
from rankreg.registration.stages.network import Network
from rankreg.registration.stages.unfolding import Unfolding


@dataclasses.dataclass(frozen=True)
class Solver:
    """How to register: by a given `plan` or one derived with `choices`, and with a network if there is one."""

    network: RegistrationNet | None = None
    refine: bool = True
    plan: Plan | None = None
    choices: Choices = Choices()
    guidance: Guidance = Guidance()

    @property
    def kind(self) -> str:
        return self.plan.transform if self.plan else self.choices.transform

    @property
    def labelled(self) -> bool:
        """Whether there is a network that learnt from labels."""
        return self.network is not None and "labelled" in self.network.traits

    def __call__(self, fixed: Scan, members: Sequence[Scan], initial: Transform | None = None) -> list[Solution]:
        """One solution for each member. A network sees them as one group; otherwise each is a pair of its own."""
        if self.network is not None and not self.refine:
            return self._network_alone(fixed, members, initial)
        if self.plan is not None:
            return [self._by_plan(self.plan, fixed, member, initial) for member in members]
        if self.network is not None:
            return self._after_network(fixed, members, initial)
        solutions = []
        for member in members:
            planner = self.planner(fixed, member, initial)
            solutions.append(self._solution(planner.register(), planner.measured))
        return solutions

    def planner(self, fixed: Scan, moving: Scan, initial: Transform | None = None) -> Planner:
        return Planner(self._pair(fixed, moving, initial), self.choices, search=initial is None)

    def _pair(self, fixed: Scan, moving: Scan, initial: Transform | None) -> ScanGroup:
        start = initial or Transform.linear(fixed.source, moving.source).to(fixed.values.device)
        return ScanGroup(fixed, (moving,), (start,), self.network, self.guidance)

    def _by_plan(self, plan: Plan, fixed: Scan, moving: Scan, initial: Transform | None) -> Solution:
        """A user's start is the only one."""
        stages = [stage for stage in plan.stages if initial is None or not isinstance(stage, Initialization)]
        done = Pipeline(self._pair(fixed, moving, initial)).then(stages)
        return Solution(done.group.transform, plan, None, _earlier(done))

    def _network_alone(self, fixed: Scan, members: Sequence[Scan], initial: Transform | None) -> list[Solution]:
        centres = [(member.source, plain_starts(fixed.source, member.source)[-1]) for member in members]
        starts = [initial or Transform.linear(fixed.source, grid, matrix) for grid, matrix in centres]
        done = Pipeline(ScanGroup(fixed, tuple(members), tuple(starts), self.network)).then([Network(), Unfolding()])
        return [Solution(transform, None) for transform in done.group.transforms]

    def _after_network(self, fixed: Scan, members: Sequence[Scan], initial: Transform | None) -> list[Solution]:
        planners = [self.planner(fixed, member, initial) for member in members]
        begun = [planner.first_level() for planner in planners]
        scans, starts = (tuple(each.group.moving for each in begun), tuple(each.group.transform for each in begun))
        together = Pipeline(ScanGroup(begun[0].group.fixed, scans, starts, self.network)).then([Network()])
        solutions = []
        for planner, pair, found in zip(planners, begun, together.group.transforms, strict=True):
            predicted = Pipeline(pair.group.with_transforms([found]), (*pair.stages, Network()), ((found,),))
            levels = refinement(planner.rules.free(planner.measured.same_contrast, planner.metrics), self.labelled)
            solutions.append(self._solution(predicted.then([*levels, Unfolding()]), planner.measured))
        return solutions

    def _solution(self, done: Pipeline, measured: Measurements) -> Solution:
        plan = Plan(self.kind, measured.same_contrast, done.stages, bool(measured.same_subject))
        return Solution(done.group.transform, plan, measured, _earlier(done))


def _earlier(pair: Pipeline) -> tuple[Transform, ...]:
    """But for levels at which starts still competed, or at which the scans had changed places."""
    fixed = pair.group.transform.fixed
    return tuple(found[0] for found in pair.history[:-1] if len(found) == 1 and found[0].fixed is fixed)
