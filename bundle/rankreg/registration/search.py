"""A global search for where one scan lies in the other: every turn at a glance, then every shift by FFT."""

import dataclasses
import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import as_batch, translation
from rankreg.ops import filters
from rankreg.ops.descent import central_differences
from rankreg.ops.sampling import sample
from rankreg.preprocessing.normalisation import levelled
from rankreg.preprocessing.scan import Scan
from rankreg.registration import rotations
from rankreg.registration.placement import base_rotation, coarse_spacing, matched_axes
from rankreg.registration.planning import constants

Turns = Literal["usual", "quick", "thorough", "exhaustive"]
_FFT_VOXELS = 2**17  # are transformed at a time, so that they stay in the cache
_FAST_FFT_SIZES = np.array(sorted(2**a * 3**b * 5**c for a in range(14) for b in range(2) for c in range(2)))


def searched_starts(fixed: Scan, moving: Scan, breadth_name: Turns) -> list[np.ndarray]:
    """The best rigid placements."""
    spacing_mm = coarse_spacing(fixed.grid, moving.grid)
    near, far = _features(fixed, spacing_mm), _features(moving, spacing_mm)
    starts = _best_placements(near, far, spacing_mm, _usual_turns(fixed.grid, moving.grid), constants.NEAR_STARTS)
    if breadth_name == "usual" or not fixed.grid.spans.all():
        return starts
    breadth = constants.SEARCHES[breadth_name]
    turns = rotations.all_turns(breadth.turns)
    bodies = fixed.at(spacing_mm / 2), moving.at(spacing_mm / 2)
    if (fixed.weight is None) != (moving.weight is None):
        return starts + _part_in_whole(near, far, spacing_mm, bodies, breadth)
    pivots_mm = _pivots_mm(bodies[1]) if breadth_name == "exhaustive" else [_centre_of_mass(bodies[1])]
    scores = _scores_at_a_glance(near, far, _centre_of_mass(bodies[0]), pivots_mm, turns, breadth.side)
    is_usual = np.trace(turns, axis1=1, axis2=2) > 2 + 2 * np.cos(np.radians(constants.USUAL_TURN_DEGREES))
    best = np.argsort(-scores, kind="stable")[: breadth.placed]
    if breadth_name == "quick" and is_usual[best].any():
        return starts
    return starts + _best_placements(near, far, spacing_mm, turns[best], breadth.kept)


def _part_in_whole(
    fixed: Scan, moving: Scan, spacing_mm: float, bodies: tuple[Scan, Scan], breadth: constants.Breadth
) -> list[np.ndarray]:
    """Where a masked or stripped scan lies in a whole one.

    A brain's centre is well away from its head's, so places about that are tried too. So is a template's size.
    """
    if bodies[0].weight is None:
        return list(np.linalg.inv(_part_in_whole(moving, fixed, spacing_mm, (bodies[1], bodies[0]), breadth)))
    part_mm, pivots_mm = _centre_of_mass(bodies[0]), _pivots_mm(bodies[1])
    starts = []
    for zoom in (1, constants.TEMPLATE_ZOOM):
        turns = rotations.all_turns(breadth.turns) @ np.diag([1 / zoom] * 3 + [1])
        scores = _scores_at_a_glance(fixed, moving, part_mm, pivots_mm, turns, breadth.side)
        best = np.argsort(-scores, kind="stable")[: breadth.placed]
        to_rigid = translation(part_mm) @ np.diag([zoom] * 3 + [1]) @ translation(-part_mm)
        starts += [each @ to_rigid for each in _best_placements(fixed, moving, spacing_mm, turns[best], breadth.kept)]
    return starts


def _usual_turns(fixed: Grid, moving: Grid) -> np.ndarray:
    """Small turns about any axis, and larger ones in the plane of thick slices. A 2-D image may be turned any way."""
    normal, turns = fixed.direction[:, fixed.slice_axis], [np.eye(4)[None]]
    if not fixed.spans.all():
        turns.append(rotations.about(normal, np.arange(15, 360, 15)))
    else:
        turns.append(rotations.tilts())
        if fixed.has_thick_slices:
            turns.append(rotations.about(normal, np.outer((22, 45, 68, 90), (1, -1))))
    # Slices are often planned on the anatomy, so matching the scans' own axes is a good guess too.
    return np.concatenate([base_rotation(fixed, moving) @ np.concatenate(turns), matched_axes(fixed, moving)[None]])


def _scores_at_a_glance(
    fixed: Scan, moving: Scan, centre_mm: np.ndarray, pivots_mm: list[np.ndarray], turns: np.ndarray, side: int
) -> np.ndarray:
    """How well a few points of the two scans agree under each turn, with the fixed centre on the best of the pivots."""
    extent_mm = constants.GLANCE_SHARE * min(scan.grid.mean_of(scan.grid.extent_mm) for scan in (fixed, moving))
    points = Grid.centred((side,) * 3, np.eye(3) * extent_mm / side, np.zeros(3))
    target = _placed(fixed, points, translation(centre_mm))
    scores = []
    for pivot_mm in pivots_mm:
        sources = _placed(moving, points, translation(pivot_mm) @ turns)
        scores.append(_agreement(*(sources * target).sum((2, 3, 4)).unbind(1)))
    return torch.stack(scores).amax(0).cpu().numpy()


def _best_placements(fixed: Scan, moving: Scan, spacing_mm: float, turns: np.ndarray, count: int) -> list[np.ndarray]:
    """Each turn gets its best shift. The best `count` of these, and then the best by edges alone."""
    steps = fixed.grid.direction * spacing_mm
    near = Grid.centred(fixed.grid.shape_at(spacing_mm), steps, fixed.grid.centre_mm)
    extent = abs(fixed.grid.direction.T @ turns[0, :3, :3].T @ moving.grid.direction) @ moving.grid.extent_mm
    far = Grid.centred(np.where(near.spans, np.maximum(np.round(extent / spacing_mm), 2), 1), steps, np.zeros(3))
    to_moving = translation(moving.grid.centre_mm) @ turns
    target, sources = _placed(fixed, near, np.eye(4)), _placed(moving, far, to_moving)

    # Full padding would cost four times as much. With less, large shifts wrap round, which only adds noise.
    needed = np.maximum(near.shape, far.shape) + np.minimum(near.shape, far.shape) // 4
    size = _FAST_FFT_SIZES[np.searchsorted(_FAST_FFT_SIZES, needed)].tolist()
    spectrum = torch.fft.rfftn(target, size).conj_physical()
    batches = sources.split(max(_FFT_VOXELS // math.prod(size), 1))
    heights, places = np.concatenate([_peaks(batch, spectrum, size) for batch in batches], 2)
    best, edge_turn = heights[0], heights[1].argmax()  # edges alone serve where shading misleads
    chosen = np.argsort(-best, kind="stable")[: min(count, np.sum(best >= constants.WORTH_SEARCHING * best.max()))]
    chosen, peaks = np.append(chosen, edge_turn), np.append(places[0, chosen], places[1, edge_turn]).astype(int)
    shifts = np.transpose(np.unravel_index(peaks, size))
    shifts = shifts - np.round((shifts - np.subtract(far.shape, near.shape) / 2) / size) * size
    return list(to_moving[chosen] @ far.affine @ np.stack([translation(shift) for shift in shifts]) @ near.inverse)


def _peaks(sources: Tensor, spectrum: Tensor, size: list[int]) -> np.ndarray:
    """The height and the flat index of each source's best shift (2, 2, n): by its whole agreement, and by edges."""
    shading, edges = torch.fft.irfftn(torch.fft.rfftn(sources, size).mul_(spectrum), size).flatten(2).unbind(1)
    scores = torch.stack([_agreement(shading, edges), edges]).cpu().numpy()
    return np.stack([scores.max(2), scores.argmax(2)])


def _agreement(shading: Tensor, edges: Tensor) -> Tensor:
    """Edges agree in any contrast. Shading agrees in one contrast, and may be reversed in another."""
    return torch.maximum(shading, -0.5 * shading) + constants.SEARCH_EDGE_WEIGHT * edges


def _features(scan: Scan, spacing_mm: float) -> Scan:
    """Shading and edge strength, each less its local mean and over its local spread."""
    scan = scan.at(spacing_mm / 2)
    image = scan.values[:, :1]
    per_mm = image.new_tensor(spacing_mm / scan.grid.spacing_mm).view(3, 1, 1, 1)
    edges = (central_differences(image) * per_mm).square().sum(2).sqrt()
    coarse = dataclasses.replace(scan, values=torch.cat([image, edges], 1)).at(spacing_mm)
    sigma_vox = filters.rounded(constants.SEARCH_DETAIL_SIGMA_VOX * spacing_mm / coarse.grid.spacing_mm)
    detail = levelled(coarse.values, sigma_vox, constants.SEARCH_FLOOR)
    return dataclasses.replace(coarse, values=detail if coarse.weight is None else detail * coarse.weight)


def _placed(features: Scan, grid: Grid, to_scan: np.ndarray) -> Tensor:
    """The features on a grid, under each of some matrices; zero outside the scan."""
    matrices = as_batch(features.grid.inverse @ to_scan @ grid.affine, features.values)
    placed = sample(features.values, None, matrices, grid.shape, coverage=True)
    return placed[:, :2] * placed[:, 2:]


def _pivots_mm(scan: Scan) -> list[np.ndarray]:
    """The body's centre, and six places about it, for scans that are framed differently."""
    radius_mm = np.cbrt(float(scan.foreground.sum()) * scan.grid.spacing_mm.prod() * 3 / (4 * np.pi))
    directions = np.concatenate([np.zeros((1, 3)), np.eye(3), -np.eye(3)])
    return list(_centre_of_mass(scan) + constants.PIVOT_REACH * radius_mm * directions)


def _centre_of_mass(scan: Scan) -> np.ndarray:
    """Of the body's outline and not of its brightness, so that any two contrasts agree on it."""
    body = scan.foreground[0, 0].cpu().numpy() + 1e-6
    index = [np.arange(side) @ body.sum(tuple({0, 1, 2} - {axis})) / body.sum() for axis, side in enumerate(body.shape)]
    return scan.grid.affine[:3] @ [*index, 1]
