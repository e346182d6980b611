"""Where a registration may start."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, translation
from rankreg.preprocessing.scan import Scan
from rankreg.registration.alignment import Alignment, AlignmentScorer
from rankreg.registration.search import best_placements, rotations_to_try

SEARCH_SIDE = 14  # voxels across the smaller scan while starts are compared
_LARGEST_SEARCH_SIDE = 48  # and across the larger one, at most
_APART_VOX = 0.8  # starts nearer than this lead to the same result
_MOST_FOUND, _WORTH_KEEPING = 3, 0.7  # of the best placement's score
_TRUST, _SHIFT_COST, _FAR_SHIFT = 1.12, 2.2, 0.3  # shifts are shares of the larger scan's extent


@dataclasses.dataclass(frozen=True)
class Starts:
    """The transforms that a registration may start from."""

    trusted: list[Transform]  # the user's, or the headers' and the centres'
    found: list[Transform]  # by search
    grid: Grid  # of the fixed scan
    spacing_mm: float  # at which they are compared
    fits: list[Alignment]  # of the trusted starts, then the found ones

    @classmethod
    def find(cls, fixed: Scan, moving: Scan, given: Transform | None, search: bool) -> "Starts":
        """A `given` start is the only one."""
        grids = fixed.source, moving.source
        plain = [] if given else plain_starts(*(grid.reoriented() for grid in grids))
        searched = searched_starts(fixed, moving) if search and not given else []
        trusted, found = ([Transform.linear(*grids, m).to(fixed.values.device) for m in ms] for ms in (plain, searched))
        trusted = [given] if given else trusted
        spacing_mm = coarse_spacing(fixed.grid, moving.grid)
        return cls(trusted, found, fixed.grid, spacing_mm, AlignmentScorer(fixed, moving, spacing_mm)(trusted + found))

    def merits(self, transforms: Sequence[Transform], fits: Sequence[Alignment], signed: bool) -> np.ndarray:
        """The scores of the trusted starts and then of others, which must do clearly better to win.

        Scans of one size are usually framed alike, so the more one of them is shifted, the more it must gain. Otherwise
        a crop about a kidney would be aligned by the corner of the liver in it.
        """
        smaller, larger = sorted(grid.mean_of(grid.extent_mm) for grid in (self.grid, self.trusted[0].moving))
        centres = np.array([transform.matrix[:3] @ [*self.grid.centre_mm, 1] for transform in transforms])
        count = len(self.trusted)
        shifts = np.linalg.norm(centres[count:, None] - centres[:count], axis=2).min(1) / larger
        scores = np.array([fit.score(signed) for fit in fits])
        scores[count:] /= _TRUST * (1 + _SHIFT_COST * np.minimum(shifts, _FAR_SHIFT) * smaller / larger)
        return scores

    def contenders(self, signed: bool) -> list[Transform]:
        """The found starts that could beat the trusted ones. Most pairs that start well have none."""
        count, merits = len(self.trusted), self.merits(self.trusted + self.found, self.fits, signed)
        good = [start for start, merit in zip(self.found, merits[count:], strict=True) if merit > merits[:count].max()]
        return self.with_distinct(good)[count:]

    def with_distinct(self, others: Sequence[Transform]) -> list[Transform]:
        """The trusted starts, and those of `others` that lie apart from them and from each other."""
        kept = list(self.trusted)
        for other in others:
            if all(distance_mm(other.matrix, start.matrix, self.grid) > _APART_VOX * self.spacing_mm for start in kept):
                kept.append(other)
        return kept


def coarse_spacing(fixed: Grid, moving: Grid) -> float:
    """The voxel size at which the smaller scan still shows its layout."""
    smaller, larger = sorted(grid.mean_of(grid.extent_mm) for grid in (fixed, moving))
    largest_side = _LARGEST_SEARCH_SIDE ** (3 / fixed.spans.sum())
    return max(smaller / SEARCH_SIDE, larger / largest_side)


def matched_centres(fixed: Grid, moving: Grid) -> np.ndarray:
    return translation(moving.centre_mm) @ _base_rotation(fixed, moving) @ translation(-fixed.centre_mm)


def _base_rotation(fixed: Grid, moving: Grid) -> np.ndarray:
    """None, unless the scans are single slices in different planes: those can only be compared face to face."""
    if fixed.spans.all() or abs(fixed.direction[:, 0] @ moving.direction[:, 0]) > 1 - 1e-9:
        return np.eye(4)
    return _matched_axes(fixed, moving)


def _matched_axes(fixed: Grid, moving: Grid) -> np.ndarray:
    matrix = np.eye(4)
    handedness = np.sign(np.linalg.det(moving.direction) * np.linalg.det(fixed.direction))
    matrix[:3, :3] = (moving.direction * [handedness, 1, 1]) @ fixed.direction.T
    return matrix


def plain_starts(fixed: Grid, moving: Grid) -> list[np.ndarray]:
    """The headers' own placement, if the scans overlap there, and matched centres."""
    centres = matched_centres(fixed, moving)
    offset = abs(fixed.direction.T @ (moving.centre_mm - fixed.centre_mm))
    reach = abs(fixed.direction.T @ moving.direction) @ moving.extent_mm
    overlap = (offset < np.maximum(fixed.extent_mm, reach) / 2).all()
    coplanar = fixed.spans.all() or (offset[0] < 1e-3 * fixed.spacing_mm[1] and (centres[:3, :3] == np.eye(3)).all())
    starts = [np.eye(4), centres] if overlap and coplanar else [centres]
    return _distinct(starts, fixed, _APART_VOX * coarse_spacing(fixed, moving))


def searched_starts(fixed: Scan, moving: Scan) -> list[np.ndarray]:
    """The best few placements of a global search."""
    spacing_mm = coarse_spacing(fixed.grid, moving.grid)
    rotations = _base_rotation(fixed.grid, moving.grid) @ rotations_to_try(fixed.grid)
    # Slices are often planned on the anatomy, so matching the scans' own axes is a good guess too.
    rotations = np.concatenate([rotations, _matched_axes(fixed.grid, moving.grid)[None]])
    placements, scores = best_placements(fixed.at(spacing_mm / 2), moving.at(spacing_mm / 2), spacing_mm, rotations)
    ranked = np.argsort(-scores, kind="stable")[: np.sum(scores >= _WORTH_KEEPING * scores.max())]
    best = _distinct(list(placements[ranked[: 2 * _MOST_FOUND]]), fixed.grid, _APART_VOX * spacing_mm)[:_MOST_FOUND]
    return _distinct([*best, placements[-1]], fixed.grid, _APART_VOX * spacing_mm)


def distance_mm(first: np.ndarray, second: np.ndarray, grid: Grid) -> float:
    """The root mean square distance between where two matrices take the points of a grid."""
    difference = (first - second)[:3]
    spread = difference[:, :3] @ grid.direction * grid.extent_mm
    return float(np.sqrt(np.sum((difference @ [*grid.centre_mm, 1]) ** 2) + np.sum(spread**2) / 12))


def _distinct(matrices: Sequence[np.ndarray], grid: Grid, apart_mm: float) -> list[np.ndarray]:
    kept: list[np.ndarray] = []
    for matrix in matrices:
        if all(distance_mm(matrix, other, grid) > apart_mm for other in kept):
            kept.append(matrix)
    return kept
