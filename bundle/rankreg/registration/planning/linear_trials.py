"""Short rigid and affine registrations of a pair, which find where one scan lies in the other."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.planning import constants, contrast, measurements
from rankreg.registration.planning.choices import Choices
from rankreg.registration.planning.measurements import Agreement, Measurements
from rankreg.registration.planning.rules import Rules
from rankreg.registration.stages.initialization import Initialization
from rankreg.registration.stages.preparation import BlankMask


class Trial(NamedTuple):
    pipeline: Pipeline
    agreement: Agreement
    begun: Pipeline  # as far as the choice of a start


class LinearTrials:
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

    @property
    def differ_in_size(self) -> bool:
        """As a head and a template do."""
        if self._is_quick or not self.affine:
            return False
        zoom = abs(np.linalg.det(self.affine.pipeline.group.transform.matrix)) ** (1 / 3)
        is_plainly_better = self.affine.agreement.mean > constants.OTHER_SIZE_GAIN * self.rigid.agreement.mean
        return is_plainly_better and bool(max(zoom, 1 / zoom) > constants.OTHER_SIZE)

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
    def both_are_stripped(self) -> bool:
        blanks = self.pair.fixed.blank, self.pair.moving.blank
        return all(blank is not None and blank.mean() > constants.STRIPPED for blank in blanks)

    @property
    def one_is_ct(self) -> bool:
        """Bone is then bright in one scan and dark in the other, and is easily taken for its neighbour."""
        return self.pair.fixed.hounsfield != self.pair.moving.hounsfield
