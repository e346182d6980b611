"""Reasons to think that a registration failed, found with no ground truth.

How well two scans can fit depends on their anatomy, noise and contrast, so no one threshold on correlation serves. Each
pair is also its own control: the moving scan is registered, coarsely, in mirror image along each axis. The right
anatomy fits better as it is; the wrong anatomy fits alike every way; and a mirrored header fits best mirrored again.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.scan import Scan
from rankreg.registration.alignment import Alignment, AlignmentScorer
from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.placement import coarse_spacing, turn_degrees
from rankreg.registration.plan import Plan
from rankreg.registration.planning.measurements import Agreement
from rankreg.registration.planning.rules import Rules
from rankreg.registration.solution import Solution, scored_spacing
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.initialization import Initialization, Selection
from rankreg.registration.stages.network import Network
from rankreg.registration.stages.template import mean_matrix

_LEAST_OVERLAP = 0.15  # of the smaller scan
# A logistic regression on provoked failures gave these weights for the evidence.
# Below the threshold lay 4% of the good runs.
_WEIGHTS, _THRESHOLD = np.array([12.4, 10.0, 2.7, 1.7, 5.3]), 23.64
_CLEAR_LOSS = 0.9
_PLAIN_AGREEMENT = {True: 0.55, False: 0.25}  # for one contrast and for two
_FAR_TURN_DEGREES = 30
_LOWEST_CEILING = 0.28  # or pure noise, which allows no fit, would seem to fit perfectly


class Evidence(NamedTuple):
    overlap: float  # of the smaller scan
    fit: float  # local correlation, as a share of what the noise allows
    information: float  # mutual information, which sees whole regions where correlation sees edges
    early_lead: float  # over the best mirror image, at the start; a logarithm
    late_lead: float  # the same after deformation; a ratio


def doubts_about(fixed: Scan, moving: Scan, solution: Solution) -> list[str]:
    if _plainly_one_patient(fixed, moving, solution):
        return []
    evidence = evidence_for(fixed, moving, solution)
    if evidence.overlap < _LEAST_OVERLAP:
        return ["the scans hardly overlap after registration"]
    # A half turn can stand in for a mirror, in anatomy that is nearly symmetrical.
    turned_for_nothing = _is_turned_far(solution.transform) and evidence.early_lead < 0 and evidence.late_lead < 1
    if _WEIGHTS @ evidence >= _THRESHOLD and not turned_for_nothing:
        return []
    if evidence.late_lead < _CLEAR_LOSS or turned_for_nothing:
        return ["one scan fits better in mirror image; its header may be flipped, or the anatomy may differ"]
    return ["the scans fit poorly, and hardly better than in mirror image; they may not show the same anatomy"]


def evidence_for(fixed: Scan, moving: Scan, solution: Solution) -> Evidence:
    """Each part is clipped, so that none can outvote all the others."""
    signed, spacing_mm = solution.same_contrast, scored_spacing(fixed.grid, moving.grid)
    starts, ends = _mirror_trials(fixed, moving, solution.transform, signed)
    transform, fit = solution.transform, solution.alignment(fixed, moving)
    overlap = fit.overlap * _size_ratio(fixed, moving)
    is_deformable = solution.plan is not None and solution.plan.transform == "deformable"
    if not is_deformable and ends[0].correlation(signed) > fit.correlation(signed):  # it was not meant to fit closely
        fit = ends[0]
    scores = [end.correlation(signed) * end.overlap**0.25 for end in ends]
    early, late = (max(each[0], 1e-3) / max(*each[1:], 1e-3) for each in (starts, scores))
    ceiling = max(math.prod(_signal_share(scan, spacing_mm) ** 0.5 for scan in (fixed, moving)), _LOWEST_CEILING)
    information = AlignmentScorer(fixed, moving, 1.5 * spacing_mm).information(transform)
    parts = [overlap, fit.correlation(signed) / ceiling, information, math.log(early), late]
    return Evidence(*np.clip(parts, [0, 0, 0, -1, 0.7], [1, 1.1, 1, 1, 1.3]).tolist())


def _plainly_one_patient(fixed: Scan, moving: Scan, solution: Solution) -> bool:
    """Fine detail that agrees under a rigid or smooth map is no accident, however alike a mirror image may look."""
    if solution.plan is None or _ends_free(solution.plan):
        return False
    spacing_mm = _rules(fixed, moving).judged_spacing_mm
    agreement = Agreement(ScanGroup(fixed, (moving,), (solution.transform,)), spacing_mm)
    overlap = solution.alignment(fixed, moving).overlap * _size_ratio(fixed, moving)
    return overlap >= _LEAST_OVERLAP and agreement.mean > _PLAIN_AGREEMENT[solution.same_contrast]


def _ends_free(plan: Plan) -> bool:
    return isinstance([stage for stage in plan.stages if stage.is_level][-1], Deformable | Network)


def _size_ratio(fixed: Scan, moving: Scan) -> float:
    """Turns a share of the fixed scan into one of the smaller scan."""
    fixed_size, moving_size = (scan.grid.extent_mm[scan.grid.spans].prod() for scan in (fixed, moving))
    return float(max(fixed_size / moving_size, 1))


def _rules(fixed: Scan, moving: Scan) -> Rules:
    return Rules(fixed.grid, moving.grid, math.hypot(fixed.noise, moving.noise) / math.sqrt(2))


def _is_turned_far(transform: Transform) -> bool:
    return bool(transform.fixed.spans.all() and turn_degrees(transform.matrix[None])[0] > _FAR_TURN_DEGREES)


def _unturned(moving: Scan, transform: Transform) -> Scan:
    """The moving scan as it would lie without a far turn. The mirror trials look for none: it could undo a mirror."""
    if not _is_turned_far(transform):
        return moving
    back = np.linalg.inv(mean_matrix(transform.matrix[None], transform.fixed.centre_mm, rigid=True))
    grid = Grid(moving.grid.shape, back @ moving.grid.affine)
    return dataclasses.replace(moving, grid=grid, source=grid)


def _mirrored(scan: Scan, axis: int) -> Scan:
    weight = None if scan.weight is None else scan.weight.flip(2 + axis)
    return dataclasses.replace(scan, values=scan.values.flip(2 + axis), weight=weight)


def _signal_share(scan: Scan, spacing_mm: float) -> float:
    """How much of the local variance is not noise. It bounds the correlation that a perfect match would have."""
    judge = AlignmentScorer(scan, scan, spacing_mm)
    noise = scan.noise**2 * np.minimum(scan.grid.spacing_mm / judge.fixed.grid.spacing_mm, 1).prod()
    variance = judge.correlation.variance
    return float((judge.weight * (variance - judge.correlation.floor - noise).clamp_min(0) / variance).sum())


def _mirror_trials(
    fixed: Scan, moving: Scan, found: Transform, same_contrast: bool
) -> tuple[list[float], list[Alignment]]:
    """For the moving scan as it is and then for each mirror: the best start's score, and the fit after three levels."""
    spacing_mm, coarse_mm = scored_spacing(fixed.grid, moving.grid), coarse_spacing(fixed.grid, moving.grid)
    first, *others = _rules(fixed, moving).free(same_contrast)[:3]
    fixed, moving = (scan.at(coarse_mm / 3) for scan in (fixed, moving))
    starts, ends = [], []
    for mirror in (
        _unturned(moving, found),
        *(_mirrored(moving, axis) for axis in np.flatnonzero(moving.grid.spans).tolist()),
    ):
        pair = ScanGroup(fixed, (mirror,), (Transform.linear(fixed.source, mirror.source),))
        begun = Pipeline(pair).then([Initialization(turns="usual"), Selection(coarse_mm, 3, same_contrast)])
        at_start = AlignmentScorer(fixed, mirror, coarse_mm)(begun.group.transforms)
        result = begun.then([first, Selection(coarse_mm / 2, 1, same_contrast), *others]).group.transform
        starts.append(max(alignment.score(same_contrast) for alignment in at_start))
        ends += AlignmentScorer(fixed, mirror, spacing_mm)([result])
    return starts, ends
