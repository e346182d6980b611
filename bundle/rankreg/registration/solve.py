"""Registration of one pair, from its possible starts to its final transform."""

from collections.abc import Callable

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.networks import RegistrationNet
from rankreg.registration.fit import Judge
from rankreg.registration.learned import predict
from rankreg.registration.plan import Plan
from rankreg.registration.pyramid import optimise
from rankreg.registration.scan import Scan
from rankreg.registration.start import Starts
from rankreg.registration.updates import Affine, Diffeomorphic, Rigid, Update

_PLAUSIBLE = 0.42  # of the best start's score
_CLEAR_POLARITY, _SAME_POLARITY = 0.45, 0.6


def solve(
    fixed: Scan,
    moving: Scan,
    grids: tuple[Grid, Grid],
    planned: Plan | Callable[[bool], Plan],
    initial: Transform | None,
    network: RegistrationNet | None,
) -> tuple[Transform, Plan]:
    """The transform between two images' `grids`, and the plan that was followed.

    `planned` is a plan, or a function that makes one once it is known whether the scans share a contrast.
    """
    starts = Starts.find(fixed, moving, grids, initial, search=planned.search if isinstance(planned, Plan) else True)
    if isinstance(planned, Plan):
        plan, winner = planned, _best_start(fixed, moving, starts, planned)
    else:
        plan, winner = _choose_plan(fixed, moving, starts, planned)
    if network is None:
        return _finish(fixed, moving, winner, starts, plan), plan
    return _finish_with_network(fixed, moving, winner, plan, network), plan


def _choose_plan(fixed: Scan, moving: Scan, starts: Starts, plan_for: Callable[[bool], Plan]) -> tuple[Plan, Transform]:
    """Find out whether the scans share a contrast. Return the plan for that, and the start that wins under it.

    In one contrast, edges run the same way in both scans at every plausible start. If they do not, the scans are first
    aligned with no regard to sign, and the edges are looked at again.
    """
    best = max(fit.score(signed=False) for fit in starts.fits)
    if any(fit.polarity < _CLEAR_POLARITY and fit.score(signed=False) > _PLAUSIBLE * best for fit in starts.fits):
        plan = plan_for(False)
        winner = _best_start(fixed, moving, starts, plan)
        if Judge(fixed, moving, starts.spacing_mm / 2)([winner])[0].polarity < _SAME_POLARITY:
            return plan, winner
    plan = plan_for(True)
    return plan, _best_start(fixed, moving, starts, plan)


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
        entrants = optimise(fixed, moving, starts.trusted + starts.found, plan.linear[:1], _linear_rule(plan))
    if len(entrants) == 1:
        return entrants[0]
    fits = Judge(fixed, moving, starts.spacing_mm / 2)(entrants)
    return entrants[starts.merits(entrants, fits, plan.same_contrast).argmax()]


def _finish(fixed: Scan, moving: Scan, winner: Transform, starts: Starts, plan: Plan) -> Transform:
    """The remaining levels. A linear result that fits no better than a trusted start gives way to it."""
    if plan.transform == "deformable":
        levels = plan.deformable[1:] if starts.trusted[0].is_linear else plan.deformable[-1:]
        return optimise(fixed, moving, [winner], levels, Diffeomorphic)[0]
    results = starts.trusted + optimise(fixed, moving, [winner], plan.linear[1:], _linear_rule(plan))
    fits = Judge(fixed, moving, plan.linear[-1].spacing_mm)(results)
    return results[np.argmax([fit.score(plan.same_contrast) for fit in fits])]


def _finish_with_network(
    fixed: Scan, moving: Scan, winner: Transform, plan: Plan, network: RegistrationNet
) -> Transform:
    """The network takes the place of the coarse levels, and the last two refine its field."""
    start = Transform.linear(winner.fixed, winner.moving, winner.matrix)
    return optimise(fixed, moving, [predict(fixed, moving, start, network)], plan.deformable[-2:], Diffeomorphic)[0]


def _linear_rule(plan: Plan) -> type[Update]:
    return Rigid if plan.transform == "rigid" else Affine
