"""Measure, then plan: short trials show what a pair needs, and the trial that is kept becomes the start of its plan."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from rankreg.preprocessing.bias_field import bias_between
from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.placement import coarse_spacing, distance_mm, is_plain
from rankreg.registration.planning import constants
from rankreg.registration.planning.measurements import (
    Agreement,
    Measurements,
    deformation_mm,
    edges_run_alike,
    hidden_tissue,
    strain,
)
from rankreg.registration.planning.rules import Rules
from rankreg.registration.stages.initialization import Initialization
from rankreg.registration.stages.linear import Kind
from rankreg.registration.stages.missing import Inpainting
from rankreg.registration.stages.preparation import BiasCorrection, BlankMask
from rankreg.registration.stages.unfolding import Unfolding


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user has settled. None is found from the images."""

    transform: Literal["rigid", "affine", "deformable"] = "deformable"
    preset: str = "default"
    metric: str | None = None
    same_subject: bool | None = None
    same_contrast: bool | None = None


Metrics = Mapping[str, float] | None


class Trial(NamedTuple):
    pipeline: Pipeline
    agreement: Agreement


class Planner:
    """Registers one pair. `measured` grows as it goes."""

    def __init__(self, pair: ScanGroup, choices: Choices, search: bool = True) -> None:
        """Without `search`, the pair's transform is the only start."""
        self.start, self.choices, self.search = Pipeline(pair), choices, search
        noise = math.hypot(pair.fixed.noise, pair.moving.noise) / math.sqrt(2)
        self.rules = Rules(pair.fixed.grid, pair.moving.grid, noise, constants.PRESETS[choices.preset])
        self.measured = Measurements(round(noise, 4), same_subject=choices.same_subject)

    def register(self) -> Pipeline:
        if not self.start.group.transform.is_linear:
            return self._from_field()
        if self.choices.transform != "deformable":
            return self._linear(self.choices.transform)
        trial = self.choose_motion()
        if self.measured.motion == "free":
            return self._free(trial).then([Unfolding()])
        return (self._nearly_rigid() if trial is self._rigid else self._smooth(trial.pipeline)).then([Unfolding()])

    def rigid(self) -> Pipeline:
        return self._linear("rigid")

    def first_level(self) -> Pipeline:
        """As far as the start that a network or a group goes on from."""
        if self.choices.transform != "deformable":
            return self._linear(self.choices.transform)
        return self._free_trial(levels=1).pipeline

    @functools.cached_property
    def _starts(self) -> Pipeline:
        """A blank part is left out at first, and stays out if the other scan then shows tissue there."""
        pair, search = self.start.group, [Initialization()] if self.search else []
        blanks = [scan.without_blank is not scan for scan in (pair.fixed, pair.moving)]
        if not any(blanks):
            return self.start.then(search)
        masked = self.start.then([BlankMask(*blanks), *search])
        shares = hidden_tissue(masked.then(self.rules.best_rigid()).group, self.rules.coarse_spacing_mm / 2)
        # Two stripped scans always differ a little in what they have lost.
        least = constants.HIDDEN_BESIDE_BLANK if all(blanks) else constants.HIDDEN_TISSUE
        hiding = [blank and share > least for blank, share in zip(blanks, shares, strict=True)]
        self._note(blank=tuple(role for role, hides in zip(("fixed", "moving"), hiding, strict=True) if hides))
        if hiding == blanks:
            return masked
        return self.start.then([BlankMask(*hiding), *search] if any(hiding) else search)

    @functools.cached_property
    def _rigid(self) -> Trial:
        return self._trial("rigid", self._starts.then(self.rules.best_rigid()))

    def _linear(self, kind: Kind) -> Pipeline:
        rigid, agreement = self._rigid
        same_contrast = self._find_contrast(agreement, constants.ALIGNED_POLARITY)
        if self.measured.same_subject is None:
            self._note(
                same_subject=agreement.polarity < constants.ALIKE_POLARITY or agreement.mean > constants.TWO_PEOPLE
            )
        if self._has_own_terms:
            return rigid.then(self.rules.linear_descent(kind, self.metrics or {"correlation": 1}))
        stages = self.rules.linear(kind, same_contrast)
        # Two people's finest details do not correspond, so there is no precision to be had from them.
        return rigid.then(stages[:-1] if self.choices.same_subject is False and len(stages) > 1 else stages)

    def choose_motion(self) -> Trial:
        """The simplest of three models that explains detail which none of them was fitted to."""
        free = self._free_trial(self.rules.trial_levels)
        self._note(motion="free")
        if self.choices.same_subject is False:
            return free
        if self.choices.same_subject is None and self._plainly_two_people(free):
            return free
        # Across contrasts, some gain is always to be had by drawing unlike edges together.
        least_gain = 1 if self._rigid.agreement.polarity > constants.ALIGNED_POLARITY else constants.SLIGHT_GAIN
        if free.agreement.mean < least_gain * self._rigid.agreement.mean:
            self._note(motion="smooth")
            return self._rigid
        smooth = self._trial("smooth", free.pipeline.then(self.rules.smooth_trial()))
        lead = free.agreement.lead_over(smooth.agreement)
        self._note(free_lead=round(lead, 3))
        # One patient's scans of one contrast agree well. If these do not, the smooth field must win clearly.
        is_poor = self.measured.same_contrast and smooth.agreement.mean < constants.ONE_PATIENT
        if (
            lead > (constants.FREE_LEAD_IF_POOR if is_poor else constants.FREE_LEAD)
            or smooth.agreement.mean < constants.SMOOTH_SHARE * free.agreement.mean
        ):
            return free
        self._find_contrast(smooth.agreement, constants.ALIGNED_POLARITY)
        self._note(motion="smooth")
        return smooth

    def _plainly_two_people(self, free: Trial) -> bool:
        """Small scans of one contrast that agree poorly even under a strong deformation. It spares the other trials."""
        if not (self.rules.is_small and self.measured.same_contrast):
            return False
        self._note(strain=round(strain(free.pipeline.group.transform), 3))
        return free.agreement.mean < constants.TWO_PEOPLE and self.measured.strain > constants.STRONG_STRAIN

    def _free_trial(self, levels: int) -> Trial:
        """Edges only show which way they run once they are aligned. So the trial is repeated if it guessed wrong."""
        guess = self.choices.same_contrast
        if guess is None:
            guess = edges_run_alike(self._starts.group, self.rules.coarse_spacing_mm)
        first = self._trial("free", self._free_levels(self._starts, guess, levels))
        same_contrast = self._find_contrast(first.agreement, self._least_polarity(first.agreement))
        if not self.search or (same_contrast and self.rules.is_small):
            return (
                first
                if same_contrast == guess
                else self._trial("free", self._free_levels(self._starts, same_contrast, levels))
            )
        if same_contrast == guess and self._agrees_with_rigid(first.pipeline):
            return first
        second = self._trial("free_from_rigid", self._free_levels(self._rigid.pipeline, same_contrast, levels))
        return first if same_contrast == guess and first.agreement.mean > second.agreement.mean else second

    def _agrees_with_rigid(self, trial: Pipeline) -> bool:
        matrices = trial.group.transform.matrix, self._rigid.pipeline.group.transform.matrix
        return distance_mm(*matrices, self.rules.fixed) < constants.SAME_START * self.rules.coarse_spacing_mm

    def _free_levels(self, starts: Pipeline, same_contrast: bool, count: int, metrics: Metrics = None) -> Pipeline:
        first, *others = self.rules.free(same_contrast, metrics)[:count]
        if self.search:
            begun = starts.then(self.rules.shortlist(same_contrast))
            is_challenged = not is_plain(begun.group.transform)
            if is_challenged:
                begun = begun.then(self.rules.challengers(same_contrast))
            begun = begun.then(self.rules.competition(first, same_contrast, rejoin=is_challenged))
        else:
            begun = self._starts.then([first])
        if same_contrast and _differ_in_bias(begun.group):
            begun = begun.then([BiasCorrection()])
        return begun.then(others)

    def _free(self, trial: Trial) -> Pipeline:
        if self.measured.same_subject is None:
            self._note(same_subject=trial.agreement.mean > constants.ONE_PATIENT)
        same_contrast, begun = self.measured.same_contrast, trial.pipeline
        if self.metrics:
            begun = self._free_levels(self._starts, same_contrast, self.rules.trial_levels, self.metrics)
        levels = self.rules.free(same_contrast, self.metrics)
        remaining = levels[self.rules.trial_levels :]
        if same_contrast and (self.measured.same_subject or not self.rules.is_small):
            cleared = begun.then(self.rules.missing_tissue())
            missing = _changed(begun.group, cleared.group)
            self._note(missing_tissue=missing)
            if missing:  # the trial has squeezed it, so that is undone and the trial's last level is run again
                begun, remaining = cleared.then([Inpainting()]), levels[self.rules.trial_levels - 1 :]
        is_masked = begun.group.fixed.weight is not None or begun.group.moving.weight is not None
        return begun.then([*remaining[:-1], *[Inpainting()] * is_masked, remaining[-1]])

    def _smooth(self, start: Pipeline, near: bool = False) -> Pipeline:
        self._note(same_subject=True)
        if self._has_own_terms:
            return start.then(self.rules.stiff_descent(self.measured.same_contrast, self.metrics))
        return start.then(self.rules.smooth(self.measured.same_contrast, near))

    def _nearly_rigid(self) -> Pipeline:
        """Two contrasts place one edge a little differently, so a slight deformation between them is not believed."""
        rigid = self._linear("rigid")
        smooth = self._smooth(rigid, near=True)
        if self.measured.same_contrast or self._has_own_terms:
            return smooth
        voxel_mm = max(grid.mean_of(grid.spacing_mm) for grid in (self.rules.fixed, self.rules.moving))
        gain = self._trial("smooth", smooth).agreement.mean / (self._trial("rigid", rigid).agreement.mean + 1e-9)
        size = deformation_mm(smooth.group, self.rules.judged_spacing_mm)
        self.measured.agreement["size"] = round(size / voxel_mm, 2), round(gain, 2)
        if gain > constants.BELIEVED_GAIN and size > constants.BELIEVED_VOX * voxel_mm:
            return smooth
        self._note(motion="rigid")
        return rigid

    def _from_field(self) -> Pipeline:
        """Coarse levels would smooth a user's field away."""
        agreement = self._trial("initial", self.start).agreement
        same_contrast = self._find_contrast(agreement, self._least_polarity(agreement))
        return self.start.then([self.rules.free(same_contrast, self.metrics)[-1], Unfolding()])

    def _trial(self, name: str, pipeline: Pipeline) -> Trial:
        agreement = Agreement(pipeline.group, self.rules.judged_spacing_mm)
        self._note(agreement=self.measured.agreement | {name: round(agreement.mean, 4)})
        return Trial(pipeline, agreement)

    def _least_polarity(self, agreement: Agreement) -> float:
        """Of one contrast. The worse two scans are aligned, the more edges are reversed by chance."""
        if (self.start.group.fixed.zero is None) != (self.start.group.moving.zero is None):  # as CT and PET, or MR
            return constants.UNLIKE_POLARITY
        return float(np.interp(agreement.mean, *constants.POLARITY_BY_AGREEMENT))

    def _find_contrast(self, agreement: Agreement, least_polarity: float) -> bool:
        found = agreement.polarity > least_polarity
        same_contrast = found if self.choices.same_contrast is None else self.choices.same_contrast
        self._note(same_contrast=same_contrast, polarity=round(agreement.polarity, 3))
        return same_contrast

    def _note(self, **findings: object) -> None:
        self.measured = dataclasses.replace(self.measured, **findings)  # type: ignore[arg-type]

    @property
    def metrics(self) -> Metrics:
        metric = self.choices.metric
        return None if metric is None else {metric: constants.ALONE.get(metric, 1)}

    @property
    def _has_own_terms(self) -> bool:
        return self.choices.metric is not None or bool(self.start.group.guidance)


def _changed(before: ScanGroup, after: ScanGroup) -> tuple[str, ...]:
    return tuple(role for role in ("fixed", "moving") if getattr(before, role) is not getattr(after, role))


def _differ_in_bias(pair: ScanGroup) -> bool:
    fixed, moving = pair.fixed, pair.moving
    if fixed.zero is None or moving.zero is None:
        return False
    near, far = (scan.at(coarse_spacing(fixed.grid, moving.grid)) for scan in (fixed, moving))
    warped, inside = pair.transform.resample(far.values[:, :1], far.grid, near.grid).split(1, 1)
    if near.weight is not None:
        inside = inside * near.weight
    if far.weight is not None:
        inside = inside * pair.transform.resample(far.weight, far.grid, near.grid)[:, :1]
    gain = bias_between((near.values[:, :1] - fixed.zero) * inside, (warped - moving.zero) * inside)
    return gain > constants.BIASED
