"""Signs that a registration failed, found with no ground truth.

Every result gets a glance. One that looks suspicious is registered again in the other direction, and all signs are then
weighed together: none decides alone, as two people's hearts fit worse when right than one patient's heads when wrong.
A few extremes fail outright. A failure is named by its strongest signs, unless a mirror image fits clearly better.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from rankreg.preprocessing.scan import Scan
from rankreg.quality.comparison import CHANCE_AGREEMENT, IMPLAUSIBLE_RATIO, Comparison, size_mm
from rankreg.quality.findings import Check, Finding
from rankreg.quality.mirror import quick_mirror_lead
from rankreg.quality.second_opinions import SecondOpinions
from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.placement import turn_degrees
from rankreg.registration.plan import Plan
from rankreg.registration.planning import constants, measurements
from rankreg.registration.planning.choices import Choices
from rankreg.registration.solution import Solution
from rankreg.registration.stages.preparation import BlankMask


class Signs(NamedTuple):
    """Each speaks more against a result the higher it is. The last three need a second opinion."""

    misfit: float  # the negative logarithm of the agreement in the middle
    likeness: float  # of the scans from afar. The more alike they look, the less misfit is to be expected
    unrelatedness: float  # the negative logarithm of their mutual information
    pull: float  # the logarithm of coarse voxels
    distortion: float  # a share of the body
    deformation: float  # a share of the scan's size
    uncovered: float  # a share of the fixed body
    round_trip: float = 0  # the logarithm of 1 + its error, in percent of the scan's size
    outdone: float = 0  # by how much the other direction's answer makes the scans more alike
    other_pull: float = 0  # on that answer. Where neither settles, the scans have no common layout


# `python -m tests.benchmarks.failures fit` gives these five, by logistic regression on the training splits.
USUAL = Signs(0.48, 1.42, 0.17, -2.79, 0.0, 0.13, 0.04, 1.33, 0.0, -2.69)  # of good results
SUSPICION_WEIGHTS, SUSPICIOUS = Signs(3.4, 1.4, 1.2, 2.3, 5.4, 5.0, 4.8), 2.71
FAILURE_WEIGHTS, FAILED = Signs(3.0, 1.7, 0.4, 1.1, 0.8, 0.9, 0.0, 1.3, 1.7, 1.8), 3.88

LEAST_OVERLAP = 0.15  # of the smaller scan
MOST_DISTORTION = {True: 0.06, False: 0.3}  # for one patient and for two. A contracting heart reaches 0.055
LEAST_INFORMATION = 0.1  # nats; one good training run in 400 has less
MIRROR_LEAD = {True: 1.08, False: 1.22}  # for one patient and for two. Few good training runs have more
_HALF_TURN_DEGREES = 135  # and more. It can stand in for a mirror, in anatomy that is nearly symmetrical
_CLEAR_LEAD = 1.5  # in agreement
_DETAIL_SIDE = 64  # voxels across the smaller scan
_LEAST_PULL = 0.01  # in coarse voxels; any less is as good as none
_NAMED_SHARE = 0.5  # of the strongest sign's weight; weaker ones are not named
_MIRROR_TEXT = "one scan fits better in mirror image; its header may be flipped, or the anatomy may differ"
_UNPLANNED = Plan("deformable", same_contrast=True, stages=())  # a network's


def findings_about(fixed: Scan, moving: Scan, solution: Solution) -> list[Finding]:
    """Empty if there is no sign of failure."""
    return Inspection(fixed, moving, solution).findings()


class Inspection:
    """Of one result. What is costly is measured when it is first needed."""

    def __init__(self, fixed: Scan, moving: Scan, solution: Solution) -> None:
        self.plan = solution.plan or _UNPLANNED
        masks = [stage for stage in self.plan.stages if isinstance(stage, BlankMask)]
        self.pair = Pipeline(ScanGroup(fixed, (moving,), (solution.transform,))).then(masks).group
        self.comparison = Comparison(self.pair.fixed, self.pair.moving, solution.transform, self.plan.same_contrast)

    def findings(self) -> list[Finding]:
        if self.hardly_overlaps:
            return [Finding("overlap", f"the scans hardly overlap: they share {self._shared_in_words}")]
        has_failed = self._has_failed()
        may_be_mirrored = has_failed or self._is_half_turned or self._mirror_fits_at_a_glance()
        if may_be_mirrored and self.second_opinions.mirror_lead() > MIRROR_LEAD[self.plan.same_subject]:
            return [Finding("mirror", _MIRROR_TEXT)]
        return [self._finding(check) for check in self._strongest()] if has_failed else []

    @property
    def hardly_overlaps(self) -> bool:
        return self.comparison.overlap < LEAST_OVERLAP or not self.comparison.body.any()

    @property
    def is_too_distorted(self) -> bool:
        return self.glance.distortion > MOST_DISTORTION[self.plan.same_subject]

    @property
    def is_unrelated(self) -> bool:
        """Whether one scan's brightness says next to nothing about the other's, however well their edges were drawn."""
        return self.comparison.information < LEAST_INFORMATION

    @property
    def is_suspicious(self) -> bool:
        return weighed(self.glance, SUSPICION_WEIGHTS).sum() > SUSPICIOUS

    @functools.cached_property
    def glance(self) -> Signs:
        """The signs that need no second opinion."""
        seen = self.comparison
        return Signs(
            misfit=_shortfall(seen.middle_agreement),
            likeness=_likeness(seen),
            unrelatedness=_shortfall(seen.information),
            pull=_pull(seen),
            distortion=seen.distorted,
            deformation=seen.deformation_mm / size_mm(self.pair.fixed.grid, self.pair.moving.grid),
            uncovered=seen.uncovered,
        )

    @functools.cached_property
    def signs(self) -> Signs:
        _, error_mm = self._round_trip
        round_trip = math.log1p(100 * error_mm / self.second_opinions.size_mm)
        reverse = self.second_opinions.reverse.inverse()
        other = Comparison(self.pair.fixed, self.pair.moving, reverse, self.plan.same_contrast)
        outdone = max(_likeness(other) - self.glance.likeness, 0)
        return self.glance._replace(round_trip=round_trip, outdone=outdone, other_pull=_pull(other))

    @functools.cached_property
    def second_opinions(self) -> SecondOpinions:
        found_no_deformation = self.plan.transform == "deformable" and self.pair.transform.is_linear
        kind: Any = "rigid" if found_no_deformation else self.plan.transform
        return SecondOpinions(self.pair.fixed, self.pair.moving, Choices(kind))

    @functools.cached_property
    def _round_trip(self) -> tuple[np.ndarray, float]:
        return self.second_opinions.round_trip(self.comparison)

    @property
    def _shared_in_words(self) -> str:
        return f"{self.comparison.overlap:.0%} of the smaller one" if self.comparison.body.any() else "no tissue"

    @property
    def _is_half_turned(self) -> bool:
        return bool(turn_degrees(self.pair.transform.matrix[None])[0] > _HALF_TURN_DEGREES)

    def _mirror_fits_at_a_glance(self) -> bool:
        """Two people differ more than two sides do. For a small scan, the glance would cost too large a share."""
        grid = self.pair.fixed.grid
        if not self.plan.same_subject or grid.voxels < constants.SMALL_VOXELS or not grid.spans.all():
            return False
        return quick_mirror_lead(self.pair, self.comparison) > 1

    def _has_failed(self) -> bool:
        if self.is_too_distorted:
            return True
        if not self.is_suspicious:
            return False
        if self.is_unrelated:
            return True
        return weighed(self.signs, FAILURE_WEIGHTS).sum() > FAILED and not self._beats_the_reverse()

    def _beats_the_reverse(self) -> bool:
        """Then it is the coarse second opinion that failed. Fields cannot be compared so: a finer one fits better."""
        if not self.pair.transform.is_linear:
            return False
        spacing_mm = size_mm(self.pair.fixed.grid, self.pair.moving.grid) / _DETAIL_SIDE
        other = self.pair.with_transforms([self.second_opinions.reverse.inverse()])
        own, others = (measurements.Agreement(each, spacing_mm).mean + CHANCE_AGREEMENT for each in (self.pair, other))
        return own > _CLEAR_LEAD * others

    def _strongest(self) -> list[Check]:
        """The checks that speak most against the result, the strongest first."""
        parts = Signs(*weighed(self.signs, FAILURE_WEIGHTS))
        weights: dict[Check, float] = {
            "mismatch": parts.misfit + parts.likeness + parts.unrelatedness + parts.pull + parts.other_pull,
            "volume": parts.distortion,
            "directions": parts.round_trip + parts.outdone,
        }
        strongest = max(*weights.values(), 0)
        if self.is_too_distorted:
            weights["volume"] = strongest
        if self.is_unrelated:
            weights["mismatch"] = strongest
        least = _NAMED_SHARE * strongest
        return [check for check in sorted(weights, key=weights.__getitem__, reverse=True) if weights[check] >= least]

    def _finding(self, check: Check) -> Finding:
        seen = self.comparison
        if check == "volume":
            text = (
                f"{seen.distorted:.0%} of the tissue is squeezed or stretched over {IMPLAUSIBLE_RATIO}-fold in volume"
            )
            return Finding(check, text, seen.place_of_most(abs(seen.log_jacobian)))
        if check == "directions":
            errors_mm, mean_mm = self._round_trip
            text = f"registering in the other direction gives another answer, {mean_mm:.3g} mm away"
            return Finding(check, text, seen.place_of_most(errors_mm))
        return Finding(check, f"{seen.unmatched:.0%} of the tissue does not match the other scan", seen.worst_match())


def _shortfall(agreement: float) -> float:
    return -math.log(agreement + CHANCE_AGREEMENT)


def _likeness(seen: Comparison) -> float:
    return _shortfall(1 - seen.correlation)


def _pull(seen: Comparison) -> float:
    return math.log(seen.pull_vox + _LEAST_PULL)


def weighed(signs: Signs, weights: Signs) -> np.ndarray:
    """What each sign adds to the log odds of failure, beside a usual good result."""
    return np.subtract(signs, USUAL) * weights
