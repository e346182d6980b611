"""Short free registrations of a pair, which settle its start and its contrast."""

import dataclasses
import functools

import numpy as np

from rankreg.registration.pipeline import Pipeline
from rankreg.registration.placement import distance_mm, is_plain, turn_degrees
from rankreg.registration.planning import constants, contrast, measurements
from rankreg.registration.planning.linear_trials import LinearTrials, Trial
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.preparation import BiasCorrection


class Trials(LinearTrials):
    """Adds the free trial, which goes on from a linear one or lets the starts compete."""

    def free(self, levels: int | None = None) -> Trial:
        """Edges only show which way they run once they are aligned. So the trial is repeated if it guessed wrong."""
        linear = self._sure_start()
        starts = self._placed(linear) if linear else self.starts
        levels = levels or self.rules.trial_levels

        def run(name: str, same_contrast: bool) -> Trial:
            return self._free_from(name, starts, same_contrast, levels, compete=not linear)

        guess = self._guessed_contrast(linear) if self.choices.same_contrast is None else self.choices.same_contrast
        first = run("free", guess)
        if self._is_quick and self._has_missed_a_turn(first):
            same_contrast = self.find_contrast(self.rigid.agreement)
            return self._free_from("free_from_rigid", self.rigid.pipeline, same_contrast, levels, compete=False)
        if not guess and self._has_reversed_edges(first):
            self.has_two_contrasts = True
        elif self._histograms_differ:
            self.has_two_contrasts = self._is_out_of_order(first)
        elif guess and self._may_be_forced(first):
            unsigned = run("free_unsigned", False)
            is_better = unsigned.agreement.mean > first.agreement.mean
            if self._has_reversed_edges(unsigned) or (is_better and self._is_out_of_order(unsigned)):
                self.has_two_contrasts, guess, first = True, False, unsigned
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

    def _has_reversed_edges(self, unsigned: Trial) -> bool:
        """A small scan's unsigned fit goes astray too often for its edges to settle it."""
        return not self.rules.is_small and unsigned.agreement.polarity < constants.LARGE_UNFORCED_POLARITY

    def _is_out_of_order(self, unsigned: Trial) -> bool:
        """Two contrasts may share most of their edges, as T2 and FLAIR do. But then some tissue is out of order."""
        nonlinearity = contrast.nonlinearity(unsigned.pipeline.group, self.rules.first_free_spacing_mm)
        self.note(nonlinearity=round(nonlinearity, 3))
        is_reversed = unsigned.agreement.polarity < constants.UNFORCED_POLARITY
        return is_reversed or nonlinearity > constants.NONLINEAR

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

    def _began_alike(self, first: Trial, second: Trial) -> bool:
        matrices = first.pipeline.group.transform.matrix, second.pipeline.group.transform.matrix
        return distance_mm(*matrices, self.rules.fixed) < constants.SAME_START_VOX * self.rules.coarse_spacing_mm

    def _free_from(self, name: str, starts: Pipeline, same_contrast: bool, levels: int, compete: bool = True) -> Trial:
        first, *others = self.rules.free(same_contrast)[:levels]
        begun = self._best_start(starts, first, same_contrast) if self.search and compete else starts.then([first])
        if same_contrast and self.rules.is_small:  # in two whole bodies, it is mostly anatomy that looks like shading
            begun = self.evened(begun)
        return self.judged(name, begun.then(others), begun)

    def evened(self, fit: Pipeline) -> Pipeline:
        """With both scans' shading taken out, if it differs much."""
        is_biased = measurements.bias(fit.group, self.rules.coarse_spacing_mm) > constants.BIASED
        return fit.then([BiasCorrection()]) if is_biased else fit

    def _best_start(self, starts: Pipeline, first: Deformable, same_contrast: bool) -> Pipeline:
        shortlisted = starts.then(self.rules.shortlist(same_contrast))
        is_challenged = not is_plain(shortlisted.group.transform)
        if is_challenged:
            shortlisted = shortlisted.then(self.rules.challengers(same_contrast))
        return shortlisted.then(self.rules.competition(first, same_contrast, rejoin=is_challenged))
