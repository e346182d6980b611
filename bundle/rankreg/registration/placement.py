"""How two grids lie to one another, from their headers alone."""

import functools

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, translation
from rankreg.registration.planning import constants


def coarse_spacing(fixed: Grid, moving: Grid) -> float:
    """The voxel size at which the smaller scan still shows its layout."""
    smaller, larger = sorted(grid.mean_of(grid.extent_mm) for grid in (fixed, moving))
    largest_side = constants.LARGEST_SEARCH_SIDE ** (3 / fixed.spans.sum())
    return float(max(smaller / constants.SEARCH_SIDE, larger / largest_side))


def plain_starts(fixed: Grid, moving: Grid) -> list[np.ndarray]:
    """The headers' own placement, if the scans overlap there, and matched centres."""
    return list(_plain_starts(fixed, moving))


@functools.lru_cache(maxsize=4)
def _plain_starts(fixed: Grid, moving: Grid) -> tuple[np.ndarray, ...]:
    fixed, moving = fixed.reoriented(), moving.reoriented()
    centres = matched_centres(fixed, moving)
    offset = abs(fixed.direction.T @ (moving.centre_mm - fixed.centre_mm))
    reach = abs(fixed.direction.T @ moving.direction) @ moving.extent_mm
    overlap = (offset < np.maximum(fixed.extent_mm, reach) / 2).all()
    coplanar = fixed.spans.all() or (offset[0] < 1e-3 * fixed.spacing_mm[1] and (centres[:3, :3] == np.eye(3)).all())
    return (np.eye(4), centres) if overlap and coplanar else (centres,)


def is_plain(start: Transform) -> bool:
    return any(np.array_equal(start.matrix, matrix) for matrix in plain_starts(start.fixed, start.moving))


def matched_centres(fixed: Grid, moving: Grid) -> np.ndarray:
    """For reoriented grids."""
    return translation(moving.centre_mm) @ base_rotation(fixed, moving) @ translation(-fixed.centre_mm)


def base_rotation(fixed: Grid, moving: Grid) -> np.ndarray:
    """None, unless the scans are single slices in different planes: those can only be compared face to face."""
    if fixed.spans.all() or abs(fixed.direction[:, 0] @ moving.direction[:, 0]) > 1 - 1e-9:
        return np.eye(4)
    return matched_axes(fixed, moving)


def matched_axes(fixed: Grid, moving: Grid) -> np.ndarray:
    matrix = np.eye(4)
    handedness = np.sign(np.linalg.det(moving.direction) * np.linalg.det(fixed.direction))
    matrix[:3, :3] = (moving.direction * [handedness, 1, 1]) @ fixed.direction.T
    return matrix


def distance_mm(first: np.ndarray, second: np.ndarray, grid: Grid) -> float:
    """The root mean square distance between where two matrices take the points of a grid."""
    difference = (first - second)[:3]
    spread = difference[:, :3] @ grid.direction * grid.extent_mm
    return float(np.sqrt(np.sum((difference @ [*grid.centre_mm, 1]) ** 2) + np.sum(spread**2) / 12))


def turn_degrees(matrices: np.ndarray) -> np.ndarray:
    """The angle by which each of (n, 4, 4) turns, whatever it stretches."""
    left, _, right = np.linalg.svd(matrices[:, :3, :3])
    return np.degrees(np.arccos(np.clip((np.trace(left @ right, axis1=1, axis2=2) - 1) / 2, -1, 1)))


def near_headers(matrices: np.ndarray, fixed: Grid, moving: Grid) -> np.ndarray:
    """Which of (n, 4, 4) leave the scans nearly where their headers put them."""
    smaller = min(fixed, moving, key=lambda grid: grid.mean_of(grid.extent_mm))
    near_mm = constants.NEAR_HEADERS * smaller.mean_of(smaller.extent_mm)
    return np.array([distance_mm(matrix, np.eye(4), smaller) < near_mm for matrix in matrices])
