"""Reasons to think that a registration failed, found with no ground truth.

How well two scans can fit depends on their anatomy, noise and contrast, so no one threshold on correlation serves. Each
pair is also its own control: the moving scan is registered, coarsely, in mirror image along each axis. The right
anatomy fits better as it is; the wrong anatomy fits alike every way; and a mirrored header fits best mirrored again.
"""

import dataclasses
import math

import numpy as np

from rankreg.losses import LocalCorrelationLoss
from rankreg.registration.fit import Fit, Judge
from rankreg.registration.planner import derive_plan
from rankreg.registration.pyramid import optimise
from rankreg.registration.race import Race
from rankreg.registration.scan import Scan
from rankreg.registration.solve import Solution, judged_spacing
from rankreg.registration.start import coarse_spacing
from rankreg.registration.updates import Diffeomorphic

_LEAST_OVERLAP = 0.15  # of the smaller scan
# A logistic regression on provoked failures gave these weights: of the fit, and of the lead over the best mirror image
# before and after deformation. Below the threshold lay 3% of good runs.
_WEIGHTS, _THRESHOLD = np.array([12.6, 3.2, 10.8]), 19.36
_CLEAR_LOSS = 0.9


def doubts_about(fixed: Scan, moving: Scan, solution: Solution) -> list[str]:
    fit, signed = solution.fit(fixed, moving), solution.same_contrast
    fixed_size, moving_size = (scan.grid.extent_mm[scan.grid.spans].prod() for scan in (fixed, moving))
    if fit.overlap * max(fixed_size / moving_size, 1) < _LEAST_OVERLAP:
        return ["the scans hardly overlap after registration"]
    starts, ends = zip(*_mirror_trials(fixed, moving, signed), strict=True)
    if solution.plan is None or solution.plan.transform != "deformable":  # these are not meant to fit as closely
        fit = max(fit, ends[0], key=lambda each: each.correlation(signed))
    scores = [end.correlation(signed) * end.overlap**0.25 for end in ends]
    early, late = (max(each[0], 1e-3) / max(*each[1:], 1e-3) for each in (starts, scores))
    ceiling = math.prod(_signal_share(scan, judged_spacing(fixed.grid, moving.grid)) ** 0.5 for scan in (fixed, moving))
    evidence = [fit.correlation(signed) / max(ceiling, 1e-3), np.clip(math.log(early), -1, 1), np.clip(late, 0.7, 1.3)]
    if _WEIGHTS @ evidence >= _THRESHOLD:
        return []
    if late < _CLEAR_LOSS:
        return ["one scan fits better in mirror image; its header may be flipped, or the anatomy may differ"]
    return ["the scans fit poorly, and hardly better than in mirror image; they may not show the same anatomy"]


def _signal_share(scan: Scan, spacing_mm: float) -> float:
    """How much of the local variance is not noise. It bounds the correlation that a perfect match would have."""
    level, loss = scan.at(spacing_mm), LocalCorrelationLoss()
    variance = loss.correlation(level.values[:, :1]).variance
    noise = scan.noise**2 * np.minimum(scan.grid.spacing_mm / level.grid.spacing_mm, 1).prod()
    return float(((variance - loss.floor - noise).clamp_min(0) / variance).mean())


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
