"""A head with left and right exchanged still registers nearly perfectly. Only its mirror image shows the fault."""

import numpy as np

from rankreg.geometry.transform import Transform, translation
from rankreg.quality.comparison import CHANCE_AGREEMENT, Comparison, size_mm
from rankreg.registration.group import ScanGroup
from rankreg.registration.planning import constants
from rankreg.registration.planning.measurements import Agreement
from rankreg.registration.stages.linear import Linear

_LEFT_FOR_RIGHT = np.diag([-1.0, 1, 1, 1])
_STEPS, _TOLERANCE_VOX = 8, 0.1


def quick_mirror_lead(pair: ScanGroup, result: Comparison) -> float:
    """How many times better the scans agree, rigidly, once a result is mirrored about the middle of the body.

    There is no search, so it takes a few milliseconds. It cannot tell a flipped header from a poor result.
    """
    middle = translation(result.grid.points_at(np.argwhere(result.body).mean(0)))
    as_it_is = pair.transform.matrix
    mirrored = as_it_is @ middle @ _LEFT_FOR_RIGHT @ np.linalg.inv(middle)
    starts = [Transform.linear(pair.fixed.source, pair.moving.source, each) for each in (as_it_is, mirrored)]
    size = size_mm(pair.fixed.grid, pair.moving.grid)
    fit = Linear(size / constants.LINEAR_FIRST_SIDE, _STEPS, tolerance_vox=_TOLERANCE_VOX)
    fitted = fit(pair.with_starts([start.to(pair.fixed.values.device) for start in starts]))
    plain, flipped = (
        Agreement(pair.with_transforms([each]), size / constants.LINEAR_SECOND_SIDE).mean + CHANCE_AGREEMENT
        for each in fitted.transforms
    )
    return flipped / plain
