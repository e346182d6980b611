"""Reasons to think that a registration failed, found with no ground truth.

How well two scans can fit depends on their anatomy, noise and contrast, so no one threshold on correlation serves. Each
pair is also its own control: the moving scan is registered, coarsely, in mirror image along each axis. The right
anatomy fits better as it is; the wrong anatomy fits alike every way; and a mirrored header fits best mirrored again.
"""

import dataclasses
import math

import numpy as np

from rankreg.registration.fit import Fit, Judge
from rankreg.registration.planner import derive_plan
from rankreg.registration.pyramid import optimise
from rankreg.registration.race import Race
from rankreg.registration.scan import Scan
from rankreg.registration.solve import Solution, judged_spacing
from rankreg.registration.start import coarse_spacing
from rankreg.registration.updates import Diffeomorphic

_LEAST_OVERLAP = 0.15  # of the smaller scan
# A logistic regression on provoked failures gave these weights for the evidence.
# Below the threshold lay 6% of the ordinary runs.
_WEIGHTS, _THRESHOLD = np.array([11.8, 2.3, 11.2]), 18.5
_CLEAR_LOSS = 0.9
_LOWEST_CEILING = 0.28  # or pure noise, which allows no fit, would seem to fit perfectly


def doubts_about(fixed: Scan, moving: Scan, solution: Solution) -> list[str]:
    fixed_size, moving_size = (scan.grid.extent_mm[scan.grid.spans].prod() for scan in (fixed, moving))
    if solution.fit(fixed, moving).overlap * max(fixed_size / moving_size, 1) < _LEAST_OVERLAP:
        return ["the scans hardly overlap after registration"]
    evidence = evidence_for(fixed, moving, solution)
    if _WEIGHTS @ evidence >= _THRESHOLD:
        return []
    if evidence[2] < _CLEAR_LOSS:
        return ["one scan fits better in mirror image; its header may be flipped, or the anatomy may differ"]
    return ["the scans fit poorly, and hardly better than in mirror image; they may not show the same anatomy"]


def evidence_for(fixed: Scan, moving: Scan, solution: Solution) -> np.ndarray:
    """The fit, as a share of what the noise allows; and the lead over the best mirror image, early and late."""
    fit, signed = solution.fit(fixed, moving), solution.same_contrast
    starts, ends = zip(*_mirror_trials(fixed, moving, signed), strict=True)
    if solution.plan is None or solution.plan.transform != "deformable":  # these are not meant to fit as closely
        fit = max(fit, ends[0], key=lambda each: each.correlation(signed))
    scores = [end.correlation(signed) * end.overlap**0.25 for end in ends]
    early, late = (max(each[0], 1e-3) / max(*each[1:], 1e-3) for each in (starts, scores))
    ceiling = math.prod(_signal_share(scan, judged_spacing(fixed.grid, moving.grid)) ** 0.5 for scan in (fixed, moving))
    return np.clip(
        [fit.correlation(signed) / max(ceiling, _LOWEST_CEILING), math.log(early), late], [0, -1, 0.7], [1.1, 1, 1.3]
    )


def _signal_share(scan: Scan, spacing_mm: float) -> float:
    """How much of the local variance is not noise. It bounds the correlation that a perfect match would have."""
    judge = Judge(scan, scan, spacing_mm)
    noise = scan.noise**2 * np.minimum(scan.grid.spacing_mm / judge.fixed.grid.spacing_mm, 1).prod()
    variance = judge.correlation.variance
    return float((judge.weight * (variance - judge.correlation.floor - noise).clamp_min(0) / variance).sum())


def _mirror_trials(fixed: Scan, moving: Scan, same_contrast: bool) -> list[tuple[float, Fit]]:
    """The best start's score and the fit after three levels: for the moving scan as it is, then for each mirror."""
    plan, spacing_mm = derive_plan(fixed, moving, same_contrast), judged_spacing(fixed.grid, moving.grid)
    fixed, moving = (scan.at(coarse_spacing(fixed.grid, moving.grid) / 3) for scan in (fixed, moving))
    mirrors = [
        dataclasses.replace(
            moving, values=moving.values.flip(dims), weight=None if moving.weight is None else moving.weight.flip(dims)
        )
        for dims in ([], *([2 + int(axis)] for axis in np.flatnonzero(moving.grid.spans)))
    ]
    races = [Race.run(fixed, mirror, plan, None) for mirror in mirrors]
    found = optimise(fixed, mirrors, [race.winner for race in races], plan.deformable[1:3], Diffeomorphic)
    return [
        (max(fit.score(same_contrast) for fit in race.starts.fits), Judge(fixed, mirror, spacing_mm)([transform])[0])
        for mirror, race, transform in zip(mirrors, races, found, strict=True)
    ]
