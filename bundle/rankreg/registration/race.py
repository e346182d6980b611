"""Which start a registration goes on from, and whether its scans share a contrast."""

import dataclasses
from collections.abc import Callable

from rankreg.geometry.transform import Transform
from rankreg.preprocessing.bias_field import bias_between
from rankreg.preprocessing.scan import Scan
from rankreg.registration.alignment import AlignmentScorer
from rankreg.registration.optimizers import Affine, Diffeomorphic, Rigid, Update
from rankreg.registration.plan import Plan
from rankreg.registration.solver import optimise
from rankreg.registration.start import Starts

_SHADED = 1.8
_PLAUSIBLE = 0.42  # of the best start's score
_CLEAR_POLARITY, _SAME_POLARITY = 0.45, 0.6


@dataclasses.dataclass(frozen=True)
class Race:
    starts: Starts
    plan: Plan
    winner: Transform  # after the first level

    @classmethod
    def run(
        cls, fixed: Scan, moving: Scan, planned: Plan | Callable[[bool], Plan], initial: Transform | None
    ) -> "Race":
        """`planned` is a plan, or a function that makes one once it is known whether the scans share a contrast.

        In one contrast, edges run the same way in both scans at every plausible start. If they do not, the scans are
        first aligned with no regard to sign, and the edges are looked at again.
        """
        starts = Starts.find(fixed, moving, initial, search=planned.search if isinstance(planned, Plan) else True)
        if isinstance(planned, Plan):
            return cls(starts, planned, _best_start(fixed, moving, starts, planned))
        best = max(fit.score(signed=False) for fit in starts.fits)
        if any(fit.polarity < _CLEAR_POLARITY and fit.score(signed=False) > _PLAUSIBLE * best for fit in starts.fits):
            plan = planned(False)
            winner = _best_start(fixed, moving, starts, plan)
            if AlignmentScorer(fixed, moving, starts.spacing_mm / 2)([winner])[0].polarity < _SAME_POLARITY:
                return cls(starts, plan, winner)
        plan = planned(True)
        return cls(starts, plan, _best_start(fixed, moving, starts, plan))


def differ_in_shading(fixed: Scan, moving: Scan, race: Race) -> bool:
    """Whether a bias field sets two scans of one contrast apart. In its dark parts, edges would count as flat."""
    if fixed.zero is None or moving.zero is None or not race.plan.same_contrast:
        return False
    near, far = (scan.at(race.starts.spacing_mm) for scan in (fixed, moving))
    warped, inside = race.winner.resample(far.values[:, :1], far.grid, near.grid).split(1, 1)
    return bias_between((near.values[:, :1] - fixed.zero) * inside, (warped - moving.zero) * inside) > _SHADED


def linear_rule(plan: Plan) -> type[Update]:
    return Rigid if plan.transform == "rigid" else Affine


def _best_start(fixed: Scan, moving: Scan, starts: Starts, plan: Plan) -> Transform:
    """Run every start through the first level, and keep the one that then fits best.

    An affine fit to two different people, or to a crop, often scores well and ends badly. So in a deformable run the
    trusted starts compete without one.
    """
    if not starts.trusted[0].is_linear:  # a user's field, which the coarse levels would smooth away
        return starts.trusted[0]
    if plan.transform == "deformable":
        found = optimise(fixed, moving, starts.contenders(plan.same_contrast), plan.linear, Affine)
        entrants = optimise(fixed, moving, starts.with_distinct(found), plan.deformable[:1], Diffeomorphic)
    else:
        entrants = optimise(fixed, moving, starts.trusted + starts.found, plan.linear[:1], linear_rule(plan))
    if len(entrants) == 1:
        return entrants[0]
    fits = AlignmentScorer(fixed, moving, starts.spacing_mm / 2)(entrants)
    return entrants[starts.merits(entrants, fits, plan.same_contrast).argmax()]
