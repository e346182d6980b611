"""Reasons to think that a registration failed, found with no ground truth.

How well two scans can fit depends on their anatomy, noise and contrast, so no one threshold serves. Each pair sets its
own: the moving scan is also registered, coarsely, in mirror image along each axis. The right anatomy fits far better as
it is than mirrored; the wrong anatomy fits alike every way; and a mirrored header fits best when mirrored again.
"""

import dataclasses

import numpy as np

from rankreg.registration.fit import Judge
from rankreg.registration.planner import derive_plan
from rankreg.registration.pyramid import optimise
from rankreg.registration.race import Race
from rankreg.registration.scan import Scan
from rankreg.registration.solve import Solution
from rankreg.registration.start import coarse_spacing
from rankreg.registration.updates import Diffeomorphic

_LEAST_OVERLAP = 0.15  # of the smaller scan
_MIRROR_WINS, _CLEAR_LEAD, _CONVINCING = 1.1, 1.15, 0.75


def doubts_about(fixed: Scan, moving: Scan, solution: Solution) -> list[str]:
    fit = solution.fit(fixed, moving)
    fixed_size, moving_size = (scan.grid.extent_mm[scan.grid.spans].prod() for scan in (fixed, moving))
    if fit.overlap * max(fixed_size / moving_size, 1) < _LEAST_OVERLAP:
        return ["the scans hardly overlap after registration"]
    own, *mirrored = mirror_scores(fixed, moving, solution.same_contrast)
    if max(mirrored) > _MIRROR_WINS * own:
        return ["one scan fits better in mirror image; its header may be flipped, or the anatomy may differ"]
    if own < _CLEAR_LEAD * np.median(mirrored) and fit.square**0.5 < _CONVINCING:
        return ["the scans fit no better than their mirror images do; they may not show the same anatomy"]
    return []


def mirror_scores(fixed: Scan, moving: Scan, same_contrast: bool) -> list[float]:
    """The score of a coarse registration of the moving scan as it is, and then mirrored along each axis."""
    spacing_mm = coarse_spacing(fixed.grid, moving.grid) / 2
    plan = derive_plan(fixed, moving, same_contrast)
    fixed, moving = (scan.at(spacing_mm / 1.5) for scan in (fixed, moving))
    scores = []
    for dims in ([], *([2 + axis] for axis in np.flatnonzero(moving.grid.spans))):
        weight = None if moving.weight is None else moving.weight.flip(dims)
        mirror = dataclasses.replace(moving, values=moving.values.flip(dims), weight=weight)
        found = optimise(
            fixed, mirror, [Race.run(fixed, mirror, plan, None).winner], plan.deformable[1:2], Diffeomorphic
        )
        scores.append(Judge(fixed, mirror, spacing_mm)(found)[0].score(same_contrast))
    return scores
