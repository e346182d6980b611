"""The one optimisation loop: coarse to fine, with the update rule as its only varying part."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rankreg.geometry.transform import Transform
from rankreg.ops.descent import force
from rankreg.ops.sampling import sample
from rankreg.preprocessing.scan import Scan
from rankreg.registration.optimizers import Update
from rankreg.registration.plan import Level

_ALIKE = 0.3  # how far two grids' steps may differ, in voxels
_BATCH_VOXELS = {"cpu": 3e5, "gpu": 3e7}  # on a CPU a batch pays only while it fits the cache


def optimise(
    fixed: Scan,
    moving: Scan | Sequence[Scan],
    transforms: Sequence[Transform],
    levels: Sequence[Level],
    rule: type[Update],
) -> list[Transform]:
    """Improve each of `transforms`, which lead to one moving scan or each to its own.

    They are solved together, in batches, so several small problems cost little more than one.
    """
    scans = [moving] * len(transforms) if isinstance(moving, Scan) else moving
    for level in levels if transforms else ():
        voxels = max(scan.at(level.spacing_mm).grid.voxels for scan in (fixed, *scans))
        size = max(int(_BATCH_VOXELS["cpu" if fixed.values.is_cpu else "gpu"] / voxels), 1)
        batches, transforms = [(scans[n : n + size], transforms[n : n + size]) for n in range(0, len(scans), size)], []
        for members, starts in batches:
            objective = Objective(fixed, members, starts, level)
            update = rule(starts, objective.grid, level)
            for iteration in range(level.iterations):
                update.step(objective.force(update), iteration)
            transforms += update.transforms()
    return list(transforms)


class Objective:
    """The weighted similarities of one level, with all that depends on one image alone done once."""

    def __init__(self, fixed: Scan, members: Sequence[Scan], starts: Sequence[Transform], level: Level) -> None:
        terms = level.similarities(fixed.grid.spacing_mm.tolist())
        fixed = fixed.at(level.spacing_mm, level.blur_vox)
        scans = []
        for member, start in zip(members if len(set(members)) > 1 else members[:1], starts, strict=False):
            scan, axes_mm = (
                member.at(level.spacing_mm, level.blur_vox),
                start.matrix[:3, :3] @ fixed.grid.affine[:3, :3],
            )
            # MIND's channels follow the grid's axes, so the two grids must run alike.
            turned = abs(scan.grid.inverse[:3, :3] @ axes_mm - np.eye(3))[scan.grid.spans].max() > _ALIKE
            scans.append(scan.along(axes_mm) if turned and "mind" in level.metrics else scan)
        self.grid, self.weight = fixed.grid, fixed.weight
        self.ascents = [loss.ascent(loss.describe(fixed.values), weight) for loss, weight in terms]
        self.masked = len({scan.grid.shape for scan in scans}) > 1 or any(scan.weight is not None for scan in scans)
        shape, sources = np.max([scan.grid.shape for scan in scans], 0), []
        for scan in scans:
            channels = [loss.describe(scan.values) for loss, _ in terms]
            sources.append(_padded(channels, scan.weight, shape) if self.masked else _joined(channels, 1))
        edges = itertools.accumulate((part.shape[1] for part in channels), initial=0)
        self.parts, self.source = [slice(*ends) for ends in itertools.pairwise(edges)], _joined(sources, 0)
        frames = np.stack([self.grid.affine, *(scan.grid.inverse for scan in scans)])
        self.from_fixed, self.to_moving = torch.from_numpy(frames).to(self.source.device).tensor_split([1])
        self.matrices: Tensor | None = None

    def force(self, update: Update) -> Tensor:
        if update.matrices is not self.matrices:
            self.matrices = update.matrices
            self.in_voxels = (self.to_moving @ self.matrices @ self.from_fixed).float()
        warped = sample(self.source, update.field(), self.in_voxels, self.grid.shape, coverage=True)
        if self.masked:
            warped[:, -1] *= warped[:, -2]
        if self.weight is not None:
            warped[:, -1:] *= self.weight
        counts = warped[:, -1:]
        return force(
            [slope(warped[:, part], counts) for slope, part in zip(self.ascents, self.parts, strict=True)], warped
        )


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


def _padded(channels: list[Tensor], weight: Tensor | None, shape: np.ndarray) -> Tensor:
    """A scan's channels grown to the shape of its batch, and a last channel that is 1 where they count."""
    values = _joined(channels, 1)
    padding = [side for extra in (shape - values.shape[2:])[::-1].tolist() for side in (0, extra)]
    weight = torch.ones_like(values[:, :1]) if weight is None else weight
    return torch.cat([functional.pad(values, padding, "replicate"), functional.pad(weight, padding)], 1)
