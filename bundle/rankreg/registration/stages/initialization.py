"""Where a registration may start, and which start it goes on from."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, translation
from rankreg.registration.alignment import AlignmentScorer
from rankreg.registration.group import ScanGroup
from rankreg.registration.placement import coarse_spacing, distance_mm, plain_starts, turn_degrees
from rankreg.registration.planning import constants
from rankreg.registration.search import Turns, searched_starts
from rankreg.registration.stages.stage import Stage


@dataclasses.dataclass(frozen=True)
class Initialization(Stage):
    """Starts that compete until a selection: the headers' placement, matched centres, and what a search finds."""

    search: bool = True  # over all shifts
    # "usual" turns are up to about 30°, and 90° within thick slices. The others cover all, ever more closely.
    turns: Turns = "thorough"
    rejoin: bool = False  # the new starts join those that are running, and do not replace them

    def __call__(self, group: ScanGroup) -> ScanGroup:
        fixed, moving = group.fixed, group.moving
        matrices = plain_starts(fixed.source, moving.source)
        if self.search:
            matrices += searched_starts(fixed, moving, self.turns)
        starts = [Transform.linear(fixed.source, moving.source, matrix).to(fixed.values.device) for matrix in matrices]
        if self.rejoin:
            starts += group.transforms
        return group.with_starts(_distinct(starts, fixed.grid, coarse_spacing(fixed.grid, moving.grid)))


@dataclasses.dataclass(frozen=True)
class Rescaling(Stage):
    """Each start also enlarged and reduced, about the fixed scan's centre. An affine fit alone may not reach so far."""

    zoom: float = constants.START_ZOOM

    def __call__(self, group: ScanGroup) -> ScanGroup:
        centre_mm = group.fixed.grid.centre_mm
        starts = []
        for zoom in (1, 1 / self.zoom, self.zoom):
            about_centre = translation(centre_mm) @ np.diag([zoom, zoom, zoom, 1]) @ translation(-centre_mm)
            starts += [dataclasses.replace(start, matrix=start.matrix @ about_centre) for start in group.transforms]
        return group.with_starts(starts)


@dataclasses.dataclass(frozen=True)
class Selection(Stage):
    """Keeps the starts that fit best, the best one first. The further one has strayed, the more clearly it must win."""

    spacing_mm: float
    keep: int = 1
    same_contrast: bool = False  # correlation then keeps its sign
    equalised: bool = False  # compare the scans as block matching sees them

    def __call__(self, group: ScanGroup) -> ScanGroup:
        if len(group.transforms) == 1:
            return group
        fixed, moving = group.fixed, group.moving
        alignments = AlignmentScorer(fixed, moving, self.spacing_mm, self.equalised)(group.transforms)
        scores = np.array([alignment.score(self.same_contrast) for alignment in alignments])
        merits = scores / _handicaps(group.transforms, fixed.source, moving.source)
        ranked = [
            group.transforms[n]
            for n in np.argsort(-merits, kind="stable")
            if merits[n] >= constants.WORTH_KEEPING * merits.max()
        ]
        return group.with_starts(_distinct(ranked, fixed.grid, self.spacing_mm)[: self.keep])


def _handicaps(transforms: Sequence[Transform], fixed: Grid, moving: Grid) -> np.ndarray:
    """By what factor each transform must beat one that follows the headers, or matches the centres.

    Scans of one size are usually framed alike. Without this, a crop about a kidney would be aligned by the corner of
    the liver in it, or upside down.
    """
    matrices, plain = np.stack([transform.matrix for transform in transforms]), np.stack(plain_starts(fixed, moving))
    smaller, larger = sorted(grid.mean_of(grid.extent_mm) for grid in (fixed, moving))
    shifts = np.linalg.norm((matrices[:, None] - plain) @ [*fixed.centre_mm, 1], axis=2).min(1) / larger
    turns = turn_degrees(matrices @ np.linalg.inv(plain[0]))
    for_moving = np.where((shifts > 1e-6) | (turns > 1e-3), constants.MOVED_HANDICAP, 1)
    for_shift = 1 + constants.SHIFT_HANDICAP * np.minimum(shifts, constants.FAR_SHIFT) * smaller / larger
    for_turn = np.interp(turns, constants.FAR_TURN_DEGREES, (1, constants.TURN_HANDICAP))
    return for_moving * for_shift * for_turn


def _distinct(transforms: Sequence[Transform], grid: Grid, spacing_mm: float) -> list[Transform]:
    """Starts that lie this near to an earlier one would end where it does."""
    apart_mm = constants.APART_VOX * spacing_mm
    kept: list[Transform] = []
    for transform in transforms:
        if all(distance_mm(transform.matrix, other.matrix, grid) > apart_mm for other in kept):
            kept.append(transform)
    return kept
