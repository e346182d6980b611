"""The one optimisation loop: coarse to fine, with the update rule as its only varying part."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.transform import Transform, as_batch
from rankreg.ops.descent import force
from rankreg.ops.sampling import sample
from rankreg.registration.plan import Level
from rankreg.registration.scan import Scan
from rankreg.registration.updates import Update

_ALIKE = 0.3  # how far two grids' steps may differ, in voxels


def optimise(
    fixed: Scan, moving: Scan, transforms: Sequence[Transform], levels: Sequence[Level], rule: type[Update]
) -> list[Transform]:
    """Improve each of `transforms`. They are solved as one batch, so several starts cost little more than one."""
    for level in levels if transforms else ():
        objective = _Objective(fixed, moving, level, transforms[0].matrix)
        update = rule(transforms, objective.grid, level)
        for iteration in range(level.iterations):
            update.step(objective.force(update), iteration)
        transforms = update.transforms()
    return list(transforms)


class _Objective:
    """The weighted similarities of one level, with all that depends on one image alone done once."""

    def __init__(self, fixed: Scan, moving: Scan, level: Level, matrix: np.ndarray) -> None:
        terms = level.similarities(fixed.grid.spacing_mm.tolist())
        fixed, moving = (scan.at(level.spacing_mm, level.blur_vox) for scan in (fixed, moving))
        if "mind" in level.metrics:  # its channels follow the grid's axes, so the two grids must run alike
            axes_mm = matrix[:3, :3] @ fixed.grid.affine[:3, :3]
            if abs(moving.grid.inverse[:3, :3] @ axes_mm - np.eye(3))[moving.grid.spans].max() > _ALIKE:
                moving = moving.along(axes_mm)
        self.grid, self.weight, self.to_moving = fixed.grid, fixed.weight, moving.grid.inverse
        self.ascents = [loss.ascent(loss.describe(fixed.values), weight) for loss, weight in terms]
        channels = [loss.describe(moving.values) for loss, _ in terms]
        edges = itertools.accumulate((part.shape[1] for part in channels), initial=0)
        self.parts = [slice(*ends) for ends in itertools.pairwise(edges)]
        self.matrices: np.ndarray | None = None
        self.masked = moving.weight is not None
        channels += [] if moving.weight is None else [moving.weight]
        self.source = torch.cat(channels, 1) if len(channels) > 1 else channels[0]

    def force(self, update: Update) -> Tensor:
        if update.matrices is not self.matrices:
            self.matrices = update.matrices
            self.in_voxels = as_batch(self.to_moving @ self.matrices @ self.grid.affine, self.source)
        warped = sample(self.source, update.field(), self.in_voxels, self.grid.shape, coverage=True)
        if self.masked:
            warped[:, -1] *= warped[:, -2]
        if self.weight is not None:
            warped[:, -1:] *= self.weight
        counts = warped[:, -1:]
        return force(
            [slope(warped[:, part], counts) for slope, part in zip(self.ascents, self.parts, strict=True)], warped
        )
