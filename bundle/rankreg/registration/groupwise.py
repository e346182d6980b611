"""Registration of a group to its own mean, in time and memory that grow linearly with the group."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np
import torch

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, translation
from rankreg.ops import filters
from rankreg.ops.sampling import compose
from rankreg.preprocessing.scan import Scan
from rankreg.registration.optimizers import Anchored, Diffeomorphic
from rankreg.registration.planning.rules import for_contrast, group_levels
from rankreg.registration.race import Race
from rankreg.registration.solve import Solution, Solver, sharing_a_plan
from rankreg.registration.solver import optimise
from rankreg.registration.stages.network import predict

_THUMBNAIL = 12
_CENTRING_STEPS, _CENTRED_VOX = 6, 0.01


def solve_group(members: Sequence[Scan], solver: Solver) -> tuple[Scan, list[Solution]]:
    """The template, and the map from it to each member.

    The most typical member only finds the starts. The template's space is then moved to the mean of all members, and
    again after every round. Members are taken in an order of their own content, so the given order changes nothing.
    """
    order = sorted(range(len(members)), key=lambda index: _fingerprint(members[index]))
    scans = [members[index] for index in order]
    reference = scans[_most_typical(scans)]
    races = [solver.race(reference, scan) for scan in scans]
    grid, transforms = _common_space(scans, reference, races)
    # The mean of different contrasts would look like none of them.
    alike = [index for index, race in enumerate(races) if race.plan.same_contrast or scans[index] is reference]

    def template(spacing_mm: float = 0) -> Scan:
        return mean_scan([scans[index] for index in alike], [transforms[index] for index in alike], grid, spacing_mm)

    if solver.network is not None:
        transforms = predict(grid.reoriented(), scans, transforms, solver.network)
    rule, rounds = Diffeomorphic if solver.network is None else Anchored, [transforms]
    shared = races[scans.index(reference)].plan
    for level in group_levels(shared, solver.labelled) if solver.refine else ():
        mean, moved = template(level.spacing_mm), list(transforms)
        for batch, plan in sharing_a_plan(races):
            own = for_contrast(level, plan.same_contrast)
            found = optimise(mean, [scans[n] for n in batch], [transforms[n] for n in batch], [own], rule)
            for n, transform in zip(batch, found, strict=True):
                moved[n] = transform
        transforms = _centred(moved)
        rounds.append(transforms)
    solutions = [Solution(list(steps), race.plan) for *steps, race in zip(*rounds, races, strict=True)]
    transforms = [solution.transform for solution in solutions]
    return template(), [solutions[place] for place in np.argsort(order)]


def mean_scan(scans: Sequence[Scan], transforms: Sequence[Transform], grid: Grid, spacing_mm: float = 0) -> Scan:
    """The mean of the scans, each where it has voxels, on `grid` or on one that is fine enough for that level."""
    upright = grid.reoriented()
    target = upright.resized(np.minimum(upright.shape, upright.shape_at(spacing_mm / 2))) if spacing_mm else upright
    total, count = scans[0].values.new_zeros(2, 1, 1, *target.shape)
    for scan, transform in zip(scans, transforms, strict=True):
        scan = scan if target.shape == upright.shape else scan.at(spacing_mm / 2)
        source = scan.values if scan.weight is None else torch.cat([scan.values, scan.weight], 1)
        warped = transform.resample(source, scan.grid, target)
        weight = warped[:, 1:].prod(1, keepdim=True) + 1e-4  # where no member reaches, their borders carry on
        total.addcmul_(warped[:, :1], weight)
        count += weight
    return Scan(total / count, target, grid)


def _fingerprint(scan: Scan) -> tuple[int, bytes]:
    return zlib.crc32(scan.values.cpu().numpy().data), scan.grid.affine.tobytes()


def _most_typical(scans: Sequence[Scan]) -> int:
    shape = tuple(_THUMBNAIL if spans else 1 for spans in scans[0].grid.spans)
    small = torch.cat([filters.resize(scan.grid.shape, shape)(scan.values) for scan in scans]).flatten(1)
    small = torch.nn.functional.normalize(small - small.mean(1, keepdim=True))
    return int((small @ small.mean(0)).argmax())


def _common_space(scans: Sequence[Scan], reference: Scan, races: Sequence[Race]) -> tuple[Grid, list[Transform]]:
    """The template's grid, and the race winners as maps from it, with no mean turn, stretch, shift or deformation."""
    matrices = np.stack([race.winner.matrix for race in races])
    left, stretches, right = np.linalg.svd(matrices[:, :3, :3])
    turn_left, _, turn_right = np.linalg.svd((left @ right).mean(0))
    turn = turn_left @ turn_right
    mean = np.eye(4)
    mean[:3, :3] = turn @ ((right.mT * stretches[:, None]) @ right).mean(0)
    centre_mm = (matrices @ [*reference.grid.centre_mm, 1]).mean(0)[:3]
    mean = translation(centre_mm) @ mean @ translation(-reference.grid.centre_mm)
    grid = reference.source
    if not all(scan.source.matches(grid) for scan in scans):
        spacing = np.median([scan.grid.spacing_mm for scan in scans], 0)
        sides = np.round(np.median([scan.grid.extent_mm for scan in scans], 0) / spacing)
        axes = turn @ reference.grid.direction * spacing
        grid = Grid.centred(np.where(reference.grid.spans, sides, 1).astype(int), axes, centre_mm).like(grid)
    nodes = races[scans.index(reference)].winner.field_grid
    moved_nodes = Grid(nodes.shape, mean @ nodes.affine)
    transforms = [
        Transform(grid, scan.source, matrix, race.winner.field_on(nodes), moved_nodes)
        for scan, race, matrix in zip(scans, races, matrices @ np.linalg.inv(mean), strict=True)
    ]
    return grid, _centred(transforms)


def _centred(transforms: Sequence[Transform]) -> list[Transform]:
    """Deform the common space until the members' fields, which share a grid, sum to zero."""
    fields = torch.cat([transform.field for transform in transforms])
    for _ in range(_CENTRING_STEPS):
        mean = fields.mean(0, keepdim=True)
        if mean.abs().max() < _CENTRED_VOX:
            break
        fields = compose(fields, -mean)
    return [dataclasses.replace(old, field=field) for old, field in zip(transforms, fields.split(1), strict=True)]
