"""What a registration found for one moving scan, and how."""

import dataclasses

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.scan import Scan
from rankreg.registration.alignment import Alignment, AlignmentScorer
from rankreg.registration.placement import coarse_spacing, plain_starts
from rankreg.registration.plan import Plan
from rankreg.registration.planning.measurements import Measurements


@dataclasses.dataclass(frozen=True)
class Solution:
    transform: Transform
    plan: Plan | None  # None if a network worked alone
    measurements: Measurements | None = None  # None if nothing was planned
    earlier: tuple[Transform, ...] = ()  # after each level but the last
    notes: tuple[str, ...] = ()  # for the user, about the model

    @property
    def same_contrast(self) -> bool:
        return self.plan is None or self.plan.same_contrast

    @property
    def before(self) -> Transform:
        """The headers' placement, or matched centres for scans that lie apart."""
        grids = self.transform.fixed, self.transform.moving
        return Transform.linear(*grids, plain_starts(*grids)[0])

    def alignments(self, fixed: Scan, moving: Scan) -> list[Alignment]:
        """Before registration, and after each level."""
        return _scorer(fixed, moving)([self.before, *self.earlier, self.transform])

    def alignment(self, fixed: Scan, moving: Scan) -> Alignment:
        return _scorer(fixed, moving)([self.transform])[0]


def scored_spacing(fixed: Grid, moving: Grid) -> float:
    """The voxel size at which results are measured: about 40 across the smaller scan, if it has as many."""
    return max(coarse_spacing(fixed, moving) / 3, fixed.mean_of(fixed.spacing_mm))


def _scorer(fixed: Scan, moving: Scan) -> AlignmentScorer:
    return AlignmentScorer(fixed, moving, scored_spacing(fixed.grid, moving.grid))
