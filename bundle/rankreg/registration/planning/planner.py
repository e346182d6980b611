"""Measure, then plan: the trial that suits a pair best becomes the start of its plan, and the rules give the rest."""

import dataclasses

from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.placement import distance_mm
from rankreg.registration.planning import constants, measurements
from rankreg.registration.planning.choices import Choices
from rankreg.registration.planning.linear_trials import Trial
from rankreg.registration.planning.measurements import Agreement, Measurements
from rankreg.registration.planning.rules import Metrics, Rules
from rankreg.registration.planning.trials import Trials
from rankreg.registration.planning.verdict import Verdict
from rankreg.registration.stages.linear import Kind, RigidPart
from rankreg.registration.stages.missing import Inpainting, MissingTissue
from rankreg.registration.stages.preparation import Crop, HistogramMatching, Swap
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.unfolding import Unfolding


class Planner:
    """Registers one pair. The stages of the pipeline that it returns are the plan."""

    def __init__(self, pair: ScanGroup, choices: Choices, search: bool = True) -> None:
        self.pair, self.choices, self.trials = pair, choices, Trials(pair, choices, search)
        self.metrics: Metrics = (
            None if choices.metric is None else {choices.metric: constants.ALONE.get(choices.metric, 1)}
        )
        self.has_own_terms = choices.metric is not None or bool(pair.guidance)

    @property
    def measured(self) -> Measurements:
        return self.trials.measured

    @property
    def rules(self) -> Rules:
        return self.trials.rules

    def register(self) -> Pipeline:
        if self.choices.transform != "deformable":
            return self.linear(self.choices.transform)
        if not self.pair.transform.is_linear:
            return self._from_field().then([Unfolding()])
        verdict = Verdict(self.trials)
        trial = verdict.simplest()
        if self.measured.motion == "free":
            return self._free(trial).then([Unfolding()])
        stiff = self._nearly_rigid() if self.measured.motion == "rigid" else self._smooth(trial.pipeline)
        if self._may_hide_motion:
            return self._or_freer(stiff, verdict.free).then([Unfolding()])
        return self._with_focal_change(stiff).then([Unfolding()])

    def first_level(self) -> Pipeline:
        """As far as the start that a network or a group goes on from."""
        if self.choices.transform != "deformable":
            return self.linear(self.choices.transform)
        return self.trials.free(levels=2).begun  # one level is too few to tell the contrast

    def linear(self, kind: Kind) -> Pipeline:
        affine = self.trials.affine if kind == "affine" else None
        start, agreement, _ = affine or self.trials.rigid
        if self.measured.same_subject is None:
            # Across contrasts even one patient's scans agree poorly, so there is no telling.
            are_two = self.trials.find_contrast(agreement) and agreement.mean < constants.TWO_PEOPLE
            self.trials.note(same_subject=not (are_two and agreement.polarity > constants.ALIKE_POLARITY))
        same_contrast = self.trials.find_contrast(agreement, one_patient=bool(self.measured.same_subject))
        if self.has_own_terms:
            return start.then(self.rules.linear_descent(kind, self.metrics))
        stages = self.rules.linear(kind, same_contrast)
        if self.choices.same_subject is False:  # two people's finest details do not correspond
            stages = stages[:-1]
        by_blocks = start.then(stages)
        if same_contrast or not self.trials.one_is_ct:
            return by_blocks
        # In a head, blocks slide the skull's edges onto the scalp's. In a limb, it is mutual information that slides.
        by_information = by_blocks.then(self.rules.by_information(kind))
        matrices = by_blocks.group.transform.matrix, by_information.group.transform.matrix
        handicap = (
            1 + constants.SLIDE_HANDICAP * distance_mm(*matrices, self.rules.fixed) / self.rules.coarse_spacing_mm
        )
        is_better = self._by_both_measures(by_information) > handicap * self._by_both_measures(by_blocks)
        return by_information if is_better else by_blocks

    def _by_both_measures(self, fit: Pipeline) -> float:
        return Agreement(fit.group, self.rules.judged_spacing_mm).mean * self.trials.information(fit)

    def _nearly_rigid(self) -> Pipeline:
        """Two contrasts place one edge a little differently, so a slight deformation between them is not believed."""
        rigid = self.linear("rigid")
        smooth = self._smooth(rigid, nearly_rigid=True)
        if not (self.measured.same_contrast or self.has_own_terms or self._is_believed(smooth, rigid)):
            return rigid
        self.trials.note(motion="smooth")
        return smooth

    def _is_believed(self, smooth: Pipeline, rigid: Pipeline) -> bool:
        voxel_mm = max(grid.mean_of(grid.spacing_mm) for grid in (self.rules.fixed, self.rules.moving))
        size_mm = measurements.deformation_mm(smooth.group, self.rules.judged_spacing_mm)
        self.trials.note(deformation_mm=round(size_mm, 3))
        if size_mm < constants.BELIEVED_VOX * voxel_mm:
            return False
        if self.trials.information(smooth) < constants.BELIEVED_INFORMATION * self.trials.information(rigid):
            return False
        with_it, without = self.trials.judged("smooth", smooth), self.trials.judged("rigid", rigid)
        return with_it.agreement.mean > constants.BELIEVED_GAIN * without.agreement.mean

    def _smooth(self, start: Pipeline, nearly_rigid: bool = False) -> Pipeline:
        if self.has_own_terms:
            return start.then(self.rules.stiff_descent(self.measured.same_contrast, self.metrics))
        levels: list[Stage] = [*self.rules.smooth(self.measured.same_contrast, nearly_rigid)]
        if self.measured.strong_warp:  # free levels reach further, and the coarsest smooth one would undo their work
            start = start.then(self.rules.free(self.measured.same_contrast)[self.rules.trial_levels : -1])
            levels = levels[-2:]
        # Cosines must bend to hold a turn. In a single slice, one organ's own shift would pass for one.
        if self.rules.fixed.spans.all():
            levels.insert(0, RigidPart())
        # The same scan holds the blocks whichever is the fixed one, so that swapping the two gives the inverse.
        if _precedence(self.pair.moving) < _precedence(self.pair.fixed):
            return start.then([Swap(), *levels, Swap()])
        return start.then(levels)

    @property
    def _may_hide_motion(self) -> bool:
        """Across contrasts, trials are too coarse to show a heart that has contracted. A small scan can afford more."""
        is_special = self.has_own_terms or self.trials.one_is_ct or self.rules.one_is_blurred
        return self.rules.is_small and not (self.measured.same_contrast or is_special)

    def _or_freer(self, stiff: Pipeline, trial: Trial) -> Pipeline:
        """A finished free field gains a little everywhere. It is believed if it mends whole regions."""
        free = self._free(trial)
        if self._mended_share(free, stiff) < constants.MENDED:
            return stiff
        smooth = stiff if self.measured.motion == "smooth" else self._smooth(trial.pipeline)
        # Where a smooth field has mended much, the motion is broad, and the free one only polishes it.
        by_smooth = self._mended_share(smooth, self.trials.rigid.pipeline)
        is_focal = self._mended_share(free, smooth) > max(constants.MENDED, constants.MENDED_BESIDE_SMOOTH * by_smooth)
        self.trials.note(motion="free" if is_focal else "smooth")
        return free if is_focal else smooth

    def _mended_share(self, fit: Pipeline, simpler: Pipeline) -> float:
        with_it, without = (Agreement(each.group, self.rules.judged_spacing_mm) for each in (fit, simpler))
        return with_it.mended_share(without)

    def _with_focal_change(self, smooth: Pipeline) -> Pipeline:
        if self.has_own_terms or not self.measured.same_contrast:
            return smooth
        finding, levels = self.rules.focal()
        found = smooth.then([finding])
        if found.group is smooth.group:
            return smooth
        self.trials.note(focal_change=True)
        return found.then(levels)

    def _free(self, trial: Trial) -> Pipeline:
        same_contrast, detailed = self.measured.same_contrast, self.is_detailed(trial)
        one_patient = same_contrast and bool(self.measured.same_subject)
        rules = dataclasses.replace(self.rules, detailed=detailed and same_contrast, one_patient=one_patient)
        levels = rules.free(same_contrast, self.metrics)
        if self.measured.blank:  # its edge is in one scan alone, and must not pull
            levels = [dataclasses.replace(level, symmetric=()) for level in levels]
        done, levels_done = trial.pipeline, self.rules.trial_levels
        if self.metrics or rules.detailed:  # the trial's own levels do not suit
            done = trial.begun.then(levels[1:levels_done])
        if one_patient and not self.rules.is_small:
            done = self.trials.evened(done)
        if same_contrast and (self.measured.same_subject or not self.rules.is_small):
            cleared = done.then([MissingTissue(self.rules.blob_spacing_mm)])
            if cleared.group.fixed is not done.group.fixed or cleared.group.moving is not done.group.moving:
                # The field has squeezed that tissue. So it is smoothed there, and the levels run again without it.
                done, levels_done = cleared.then([Inpainting()]), 1
                self.trials.note(missing_tissue=True)
        # Between two people, a blank is a stripped skull.
        if self.measured.blank and not self.measured.same_subject and rules.blank_rim() not in done.stages:
            done = done.then([rules.blank_rim()])
            # At coarse levels the rim is taken for the scalp's edge. A fixed one cannot be drawn out to it, so it
            # may begin a level sooner.
            if self.measured.blank == ("fixed",):
                levels_done = max(levels_done - 1, 2)
        if rules.detailed and self.measured.noise < constants.NOISY:  # noise, too, changes a histogram
            matched = done.then([HistogramMatching()])
            done = done if matched.group is done.group else matched
        done = done.then(levels[levels_done:-1])
        if done.group.fixed.weight is not None or done.group.moving.weight is not None:
            done = done.then([Inpainting()])
        if rules.detailed:
            return done.then([Crop(rules.blob_spacing_mm), levels[-1], *rules.finer_detail()])
        finer = [Crop(rules.blob_spacing_mm), rules.detail_across_contrasts()] if detailed else []
        return done.then([levels[-1], *finer])

    def is_detailed(self, free: Trial) -> bool:
        """Whether two people's scans show fine detail, and are laid out so alike that it can be matched."""
        if self.metrics or self.measured.same_subject:
            return False
        strain = measurements.strain(free.pipeline.group.transform)
        self.trials.note(strain=round(strain, 3), detailed=strain < self.rules.alike_strain)
        return self.measured.detailed

    def _from_field(self) -> Pipeline:
        """Coarse levels would smooth a user's field away."""
        start = self.trials.judged("initial", Pipeline(self.pair))
        return start.pipeline.then(self.rules.free(self.trials.find_contrast(start.agreement), self.metrics)[-1:])


def _precedence(scan: Scan) -> tuple[float, float]:
    """The smaller scan comes first, as none of its blocks is idle; and of two equal ones, the less noisy."""
    return float(f"{scan.grid.mean_of(scan.grid.extent_mm):.3g}"), scan.noise
