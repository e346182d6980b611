"""Short registrations of a pair, linear and free, that find its start and its contrast."""

import dataclasses
import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.placement import distance_mm, is_plain, turn_degrees
from rankreg.registration.planning import constants, contrast, measurements
from rankreg.registration.planning.measurements import Agreement, Measurements
from rankreg.registration.planning.rules import Rules
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.initialization import Initialization
from rankreg.registration.stages.preparation import BiasCorrection, BlankMask


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user has settled. None is found from the images."""

    transform: Literal["rigid", "affine", "deformable"] = "deformable"
    preset: str = "default"
    metric: str | None = None
    same_subject: bool | None = None
    same_contrast: bool | None = None


class Trial(NamedTuple):
    pipeline: Pipeline
    agreement: Agreement
    begun: Pipeline  # as far as the choice of a start


class Trials:
    """Runs each trial of one pair when it is first needed. `measured` grows as it goes."""

    def __init__(self, pair: ScanGroup, choices: Choices, search: bool) -> None:
        """Without `search`, the pair's transform is the only start."""
        self.pair, self.choices = pair, choices
        noise = math.hypot(pair.fixed.noise, pair.moving.noise) / math.sqrt(2)
        self.rules = Rules(pair.fixed.grid, pair.moving.grid, noise, constants.PRESETS[choices.preset])
        self.measured = Measurements(round(noise, 4), same_subject=choices.same_subject)
        self.has_two_contrasts = False  # for certain, whatever the edges of a later fit say
        self.search = search and not self._is_in_place()

    def _is_in_place(self) -> bool:
        """Scans of one sitting, such as two phases of a heart, agree as they lie. No search could find better."""
        if not self.pair.fixed.grid.matches(self.pair.moving.grid):
            return False
        return self.judged("headers", Pipeline(self.pair)).agreement.mean > constants.IN_PLACE

    def note(self, **findings: Any) -> None:
        self.measured = dataclasses.replace(self.measured, **findings)

    def judged(self, name: str, pipeline: Pipeline, begun: Pipeline | None = None) -> Trial:
        agreement = Agreement(pipeline.group, self.rules.judged_spacing_mm)
        self.note(agreement=self.measured.agreement | {name: round(agreement.mean, 4)})
        return Trial(pipeline, agreement, begun or pipeline)

    def find_contrast(self, agreement: Agreement, one_patient: bool = False) -> bool:
        large_and_noisy = self.measured.noise > constants.NOISY and not self.rules.is_small
        least = contrast.least_polarity(self.pair, agreement, one_patient, large_and_noisy)
        polarity, chosen = agreement.polarity, self.choices.same_contrast
        found = bool(polarity > least) and not self.has_two_contrasts
        self.note(same_contrast=found if chosen is None else chosen, polarity=round(polarity, 3))
        return self.measured.same_contrast

    @functools.cached_property
    def starts(self) -> Pipeline:
        """A blank part is left out at first, and stays out if the other scan then shows tissue there."""
        start = Pipeline(self.pair)
        search = [Initialization(turns="quick" if self.rules.is_small else "thorough")] if self.search else []
        blanks = [scan.blank is not None for scan in (self.pair.fixed, self.pair.moving)]
        if not any(blanks):
            return start.then(search)
        masked = start.then([BlankMask(*blanks), *search])
        shares = measurements.hidden_tissue(
            masked.then(self.rules.best_rigid()).group, self.rules.coarse_spacing_mm / 2
        )
        least = constants.HIDDEN_BESIDE_BLANK if all(blanks) else constants.HIDDEN_TISSUE
        hiding = [blank and share > least for blank, share in zip(blanks, shares, strict=True)]
        self.note(blank=tuple(role for role, hides in zip(("fixed", "moving"), hiding, strict=True) if hides))
        if hiding == blanks:
            return masked
        return start.then([BlankMask(*hiding), *search] if any(hiding) else search)

    @functools.cached_property
    def rigid(self) -> Trial:
        trial = self.judged("rigid", self.starts.then(self.rules.best_rigid()))
        if self.search and self.rules.is_small and trial.agreement.mean < constants.WORTH_SEARCHING_AGAIN:
            trial = self.judged("rigid", trial.pipeline.then([Initialization(rejoin=True), *self.rules.best_rigid()]))
        if self.search and trial.agreement.mean < constants.HOPELESS:
            by_mind = self.judged("rigid_by_mind", self.starts.then(self.rules.rigid_by_mind()))
            if by_mind.agreement.mean > constants.MIND_HANDICAP * trial.agreement.mean:
                trial = by_mind
        if self.search and self._has_matched_nothing(trial):
            stages = [Initialization(turns="exhaustive"), *self.rules.best_rigid()]
            again = self.judged("rigid_again", trial.pipeline.then(stages))
            if again.agreement.mean > constants.FOUND_GAIN * trial.agreement.mean:
                trial = again
        return trial

    def _has_matched_nothing(self, rigid: Trial) -> bool:
        """Beside a blank, and in a slice, the first search has left little out."""
        if self.has_blank or self.choices.same_subject is False or not self.rules.fixed.spans.all():
            return False
        return rigid.agreement.mean < constants.HOPELESS and abs(rigid.agreement.polarity) < constants.LOST_POLARITY

    @functools.cached_property
    def affine(self) -> Trial | None:
        """From the rigid trial; None if it does no better."""
        if self.choices.same_subject or not (self.search and self.rules.fixed.spans.all()):
            return None
        if self.rigid.agreement.mean > constants.RIGID_IS_ENOUGH:
            return None
        trial = self.judged("affine", self.rigid.pipeline.then(self.rules.best_affine()))
        if self.has_blank and trial.agreement.mean < constants.LOST:
            again = self.judged("affine_again", trial.pipeline.then(self.rules.affine_from_all_starts()))
            trial = again if again.agreement.mean > constants.AFFINE_GAIN * trial.agreement.mean else trial
        return trial if trial.agreement.mean > constants.AFFINE_GAIN * self.rigid.agreement.mean else None

    def free(self, levels: int | None = None) -> Trial:
        """Edges only show which way they run once they are aligned. So the trial is repeated if it guessed wrong."""
        linear = self._sure_start()
        starts = self._placed(linear) if linear else self.starts
        levels = levels or self.rules.trial_levels

        def run(name: str, same_contrast: bool) -> Trial:
            return self._free_from(name, starts, same_contrast, levels, compete=not linear)

        guess = self._guessed_contrast(linear) if self.choices.same_contrast is None else self.choices.same_contrast
        first = run("free", guess)
        if not linear and self._has_missed_a_turn(first):
            same_contrast = self.find_contrast(self.rigid.agreement)
            return self._free_from("free_from_rigid", self.rigid.pipeline, same_contrast, levels, compete=False)
        if not guess and self._shows_two_contrasts(first):
            self.has_two_contrasts = True
        elif self._histograms_differ:
            self._look_for_two_contrasts(first)
        elif guess and self._may_be_forced(first):
            unsigned = run("free_unsigned", False)
            if self._shows_two_contrasts(unsigned):
                self.has_two_contrasts = True
            elif unsigned.agreement.mean > first.agreement.mean:
                self._look_for_two_contrasts(unsigned)
            if self.has_two_contrasts:
                guess, first = False, unsigned
        same_contrast = self.find_contrast(first.agreement)
        if linear or not self.search or (same_contrast and self._is_quick):
            return first if same_contrast == guess else run("free", same_contrast)
        if same_contrast == guess:
            return self._or_from_rigid(first, levels)
        return self._free_from("free_from_rigid", self.rigid.pipeline, same_contrast, levels)

    def _has_missed_a_turn(self, free: Trial) -> bool:
        """A far turn is found only roughly, and then loses to the plain starts. A rigid trial would refine it."""
        if free.agreement.mean > constants.POOR_AGREEMENT or not self.search:
            return False
        if self.choices.same_subject is False:  # no rigid fit of two people beats a free one
            return False
        turns = turn_degrees(np.stack([start.matrix for start in self.starts.group.transforms]))
        return bool(turns.max() > constants.UNUSUAL_TURN_DEGREES) and self.rigid.agreement.mean > free.agreement.mean

    def _shows_two_contrasts(self, unsigned: Trial) -> bool:
        """A small scan's unsigned fit goes astray too often for its edges to settle it."""
        return not self.rules.is_small and unsigned.agreement.polarity < constants.LARGE_UNFORCED_POLARITY

    def _look_for_two_contrasts(self, unsigned: Trial) -> None:
        """Two contrasts may share most of their edges, as T2 and FLAIR do. But then some tissue is out of order."""
        nonlinearity = contrast.nonlinearity(unsigned.pipeline.group, self.rules.first_free_spacing_mm)
        self.note(nonlinearity=round(nonlinearity, 3))
        is_reversed = unsigned.agreement.polarity < constants.UNFORCED_POLARITY
        self.has_two_contrasts = is_reversed or nonlinearity > constants.NONLINEAR

    def _sure_start(self) -> Trial | None:
        """A linear trial to go on from, where the coarsest free level could not be trusted to choose among starts."""
        if self._is_quick or not self.search:
            return None
        rigid = self.rigid  # it finds the blanks
        return self.affine or (rigid if self.measured.blank else None)

    def _placed(self, linear: Trial) -> Pipeline:
        """On coarse voxels a stripped brain's edge draws the other scan's scalp or, if masked, lets it spill over.

        So the free levels begin on finer ones. So does an affine fit, which the brain's edge then holds.
        """
        if not self.measured.blank:
            return linear.pipeline
        self.rules = dataclasses.replace(self.rules, close_start=True)
        if not self.differ_in_size:
            return linear.pipeline
        return linear.pipeline.then([self.rules.blank_rim(), self.rules.closer_affine()])

    @property
    def differ_in_size(self) -> bool:
        """As a head and a template do."""
        if self._is_quick or not self.affine:
            return False
        zoom = abs(np.linalg.det(self.affine.pipeline.group.transform.matrix)) ** (1 / 3)
        is_plainly_better = self.affine.agreement.mean > constants.OTHER_SIZE_GAIN * self.rigid.agreement.mean
        return is_plainly_better and bool(max(zoom, 1 / zoom) > constants.OTHER_SIZE)

    def _or_from_rigid(self, first: Trial, levels: int) -> Trial:
        """On coarse voxels a body's outline fits at any height. So the rigid fit gets a trial with no rival starts."""
        rigid, same_contrast = self.rigid, self.measured.same_contrast
        if self._began_alike(first, rigid):
            return first
        second = self._free_from("free_from_rigid", rigid.pipeline, same_contrast, levels, compete=False)
        return second if second.agreement.mean > constants.SECOND_START_HANDICAP * first.agreement.mean else first

    def _guessed_contrast(self, linear: Trial | None) -> bool:
        if self.one_is_ct or self._histograms_differ:
            return False
        # A signed fit can draw a T2's fluid onto a T1's fat, or all of a PET onto an MR. Linear fits are unsigned.
        if linear:
            return linear.agreement.polarity > constants.LINEAR_POLARITY
        has_rigid = self.rules.one_is_blurred or not self.rules.is_small
        if has_rigid and self.rigid.agreement.polarity < constants.LINEAR_POLARITY:
            return False
        return contrast.edges_run_alike(self.starts.group, self.rules.coarse_spacing_mm)

    @functools.cached_property
    def _histograms_differ(self) -> bool:
        if self.has_blank:  # the two hold other tissues
            return False
        return contrast.histogram_distance(self.pair, self.rules.first_free_spacing_mm) > constants.OTHER_HISTOGRAM

    def _may_be_forced(self, signed: Trial) -> bool:
        """A signed fit makes edges run alike, even in two contrasts: it draws each onto the nearest that does."""
        agreement = signed.agreement
        if self.choices.same_contrast or not self.find_contrast(agreement):
            return False
        if agreement.mean > constants.FORCED_AGREEMENT:
            return False
        was_mixed = not self.rules.is_small and self.rigid.agreement.polarity < constants.MIXED_POLARITY
        return was_mixed or agreement.polarity < constants.FORCED_POLARITY

    def information(self, fit: Pipeline) -> float:
        return measurements.information(fit.group, self.rules.information_spacing_mm)

    @property
    def _is_quick(self) -> bool:
        """For small scans, linear trials would add a third to the time. Only a stripped one needs them."""
        return self.rules.is_small and not self.has_blank

    @property
    def has_blank(self) -> bool:
        return self.pair.fixed.blank is not None or self.pair.moving.blank is not None

    @property
    def one_is_ct(self) -> bool:
        """Bone is then bright in one scan and dark in the other, and is easily taken for its neighbour."""
        return self.pair.fixed.hounsfield != self.pair.moving.hounsfield

    def _began_alike(self, first: Trial, second: Trial) -> bool:
        matrices = first.pipeline.group.transform.matrix, second.pipeline.group.transform.matrix
        return distance_mm(*matrices, self.rules.fixed) < constants.SAME_START_VOX * self.rules.coarse_spacing_mm

    def _free_from(self, name: str, starts: Pipeline, same_contrast: bool, levels: int, compete: bool = True) -> Trial:
        first, *others = self.rules.free(same_contrast)[:levels]
        begun = self._best_start(starts, first, same_contrast) if self.search and compete else starts.then([first])
        if same_contrast and measurements.bias(begun.group, self.rules.coarse_spacing_mm) > constants.BIASED:
            begun = begun.then([BiasCorrection()])
        return self.judged(name, begun.then(others), begun)

    def _best_start(self, starts: Pipeline, first: Deformable, same_contrast: bool) -> Pipeline:
        shortlisted = starts.then(self.rules.shortlist(same_contrast))
        is_challenged = not is_plain(shortlisted.group.transform)
        if is_challenged:
            shortlisted = shortlisted.then(self.rules.challengers(same_contrast))
        return shortlisted.then(self.rules.competition(first, same_contrast, rejoin=is_challenged))
