"""Registration of moving scans to a fixed one: by a user's plan, by a derived one, or with a network."""

import dataclasses
from collections.abc import Sequence

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.losses.guidance import Guidance
from rankreg.networks import BaseNet, RegistrationNet, ResidualNet
from rankreg.preprocessing.scan import Scan
from rankreg.registration import suitability
from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.placement import plain_starts
from rankreg.registration.plan import Plan
from rankreg.registration.planning.choices import Choices
from rankreg.registration.planning.measurements import Measurements
from rankreg.registration.planning.planner import Planner
from rankreg.registration.planning.rules import Rules, refinement
from rankreg.registration.solution import Solution
from rankreg.registration.stages.initialization import Initialization, Rescaling
from rankreg.registration.stages.network import Network
from rankreg.registration.stages.residual import Correction, Description
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.unfolding import Unfolding


@dataclasses.dataclass(frozen=True)
class Solver:
    """How to register: by a given `plan` or one derived with `choices`, and with a network if there is one."""

    network: BaseNet | None = None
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

    def without_network(self) -> "Solver":
        return dataclasses.replace(self, network=None, refine=True)

    def __call__(self, fixed: Scan, members: Sequence[Scan], initial: Transform | None = None) -> list[Solution]:
        """One solution for each member. A cascade sees them as one group; otherwise each is a pair of its own."""
        if self.network is None or (self.plan and self.plan.holds(Network, Description)):  # such a plan says it all
            return [self._solution(*self._solved(fixed, member, initial)) for member in members]
        if isinstance(self.network, ResidualNet) and len(members) > 1:
            return [self(fixed, [member], initial)[0] for member in members]
        if objection := suitability.objection(self.network, [fixed, *members], self.refine):
            return _noted(self.without_network()(fixed, members, initial), [objection])
        if isinstance(self.network, ResidualNet):
            solutions = [self._corrected(self.network, fixed, members[0], initial)]
        elif self.plan is not None:
            solutions = dataclasses.replace(self, plan=self.plan.with_network(self.labelled))(fixed, members, initial)
        elif self.refine:
            solutions = self._after_cascade(fixed, members, initial)
        else:
            solutions = self._cascade_alone(fixed, members, initial)
        return _noted(solutions, suitability.cautions(self.network))

    def planner(self, fixed: Scan, moving: Scan, initial: Transform | None = None) -> Planner:
        return Planner(self._pair(fixed, moving, initial), self.choices, search=initial is None)

    def _pair(self, fixed: Scan, moving: Scan, initial: Transform | None) -> ScanGroup:
        start = initial or Transform.linear(fixed.source, moving.source).to(fixed.values.device)
        if not isinstance(self.network, RegistrationNet):  # a cascade has learnt its scans with their padding
            fixed, moving = fixed.unpadded(), moving.unpadded()
        return ScanGroup(fixed, (moving,), (start,), self.network, self.guidance)

    def _solved(self, fixed: Scan, moving: Scan, initial: Transform | None) -> tuple[Pipeline, Measurements | None]:
        """A user's start is the only one."""
        if self.plan is None:
            planner = self.planner(fixed, moving, initial)
            return planner.register(), planner.measured
        left_out = () if initial is None else (Initialization, Rescaling)
        stages = [stage for stage in self.plan.stages if not isinstance(stage, left_out)]
        return Pipeline(self._pair(fixed, moving, initial)).then(stages), None

    def _corrected(self, network: ResidualNet, fixed: Scan, moving: Scan, initial: Transform | None) -> Solution:
        """The solver aligns the scans, and the network corrects what is left."""
        solved, measured = self._solved(fixed, moving, initial)
        solution = self._solution(solved, measured)
        assert solution.plan is not None
        if solution.plan.same_subject and not network.record.smooth_pairs:
            return _noted([solution], [suitability.ONE_PATIENT])[0]
        # The network reads the scans as they came, before the solver cropped them or evened them out.
        described = Pipeline(self._pair(fixed, moving, initial)).then([Description()]).group.described
        done = Pipeline(
            dataclasses.replace(solved.group, described=described), (Description(), *solved.stages), solved.history
        )
        detailed = measured is not None and measured.detailed
        stages = self.corrections(fixed.grid, moving.grid, solution.same_contrast, detailed)
        return self._solution(done.then(stages), measured)

    def corrections(self, fixed: Grid, moving: Grid, same_contrast: bool, detailed: bool) -> list[Stage]:
        """What a `ResidualNet` adds after the solver."""
        assert isinstance(self.network, ResidualNet)
        rules, levels = Rules(fixed, moving, noise=0), []
        if self.refine and self.network.denoises:
            levels += rules.on_denoised(same_contrast)
        # The edges of merged labels say too little alone, but add to what the intensities say of fine detail.
        is_merged = "merged" in self.network.traits
        if self.refine and self.labelled and not is_merged:
            levels += rules.on_classes()
        levels.append(Correction())
        if self.refine and is_merged and detailed and same_contrast:
            levels.append(dataclasses.replace(rules, detailed=True).on_both())
        return [*levels, Unfolding()]

    def _cascade_alone(self, fixed: Scan, members: Sequence[Scan], initial: Transform | None) -> list[Solution]:
        centres = [(member.source, plain_starts(fixed.source, member.source)[-1]) for member in members]
        starts = [initial or Transform.linear(fixed.source, grid, matrix) for grid, matrix in centres]
        done = Pipeline(ScanGroup(fixed, tuple(members), tuple(starts), self.network)).then([Network(), Unfolding()])
        return [Solution(transform, None) for transform in done.group.transforms]

    def _after_cascade(self, fixed: Scan, members: Sequence[Scan], initial: Transform | None) -> list[Solution]:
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

    def _solution(self, done: Pipeline, measured: Measurements | None) -> Solution:
        if measured is None:
            assert self.plan is not None
            plan = dataclasses.replace(self.plan, stages=done.stages)
        else:
            plan = Plan(self.kind, measured.same_contrast, done.stages, bool(measured.same_subject))
        return Solution(done.group.transform, plan, measured, _earlier(done))


def _noted(solutions: Sequence[Solution], notes: Sequence[str]) -> list[Solution]:
    return [dataclasses.replace(solution, notes=(*solution.notes, *notes)) for solution in solutions]


def _earlier(pair: Pipeline) -> tuple[Transform, ...]:
    """But for levels at which starts still competed, or at which the scans had changed places."""
    fixed = pair.group.transform.fixed
    return tuple(found[0] for found in pair.history[:-1] if len(found) == 1 and found[0].fixed is fixed)
