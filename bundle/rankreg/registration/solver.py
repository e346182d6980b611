"""Gradient descent at one level: the objective, and the loop that any optimizer runs in."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rankreg import losses
from rankreg.errors import InputError, unknown
from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.ops.descent import force
from rankreg.ops.sampling import sample
from rankreg.preprocessing.scan import Slices
from rankreg.registration.group import ScanGroup
from rankreg.registration.optimizers import Optimizer, Schedule
from rankreg.registration.planning import constants
from rankreg.registration.stages.stage import Stage, check_number

_ALIKE = 0.3  # how far two grids' steps may differ, in voxels
_BATCH_VOXELS = {"cpu": 3e5, "gpu": 3e7}  # on a CPU a batch pays only while it fits the cache


@dataclasses.dataclass(frozen=True)
class Descent(Stage):
    """A stage that follows the force of a blend of similarities."""

    is_level = True
    spacing_mm: float
    iterations: int  # at most
    step_vox: float
    metrics: Mapping[str, float]  # the weight of each similarity
    signed: float = 0.0  # the share of local correlation that keeps its sign
    radius_vox: float = 2.0  # of the correlation window
    floor: float = 1e-3  # variance below this counts as flat
    blur_vox: float = 0.0  # of both images
    tolerance_vox: float = 0.0  # the level has converged when its steps add up to less than this each
    # These metrics follow the mean of both scans' gradients (Vercauteren et al., 2007), which reaches further.
    symmetric: tuple[str, ...] = ()
    slices: Slices = "blended"  # what is done with those that are thicker than `spacing_mm`

    def check(self) -> None:
        super().check()
        if not isinstance(self.metrics, Mapping) or not self.metrics:
            raise InputError('metrics must give weights by name, such as {"correlation": 1}')
        for name, weight in self.metrics.items():
            if name not in METRICS:
                raise unknown("metric", name, METRICS)
            check_number(name, weight)
        if not isinstance(self.symmetric, list | tuple) or any(name not in [*METRICS] for name in self.symmetric):
            raise InputError('symmetric must be a list of metrics, such as ["mind"]')
        object.__setattr__(self, "symmetric", tuple(self.symmetric))

    def descend(self, group: ScanGroup, rule: Callable[[Sequence[Transform], Grid, Schedule], Optimizer]) -> ScanGroup:
        """Members are solved together, in batches, so several small problems cost little more than one."""
        voxels = max(scan.at(self.spacing_mm, slices=self.slices).grid.voxels for scan in (group.fixed, *group.members))
        size = max(int(_BATCH_VOXELS["cpu" if group.fixed.values.is_cpu else "gpu"] / voxels), 1)
        found = []
        for first in range(0, len(group.members), size):
            part = slice(first, first + size)
            batch = dataclasses.replace(group, members=group.members[part], transforms=group.transforms[part])
            objective = Objective(batch, self)
            optimizer = rule(
                batch.transforms, objective.grid, Schedule(self.spacing_mm, self.iterations, self.step_vox)
            )
            for iteration in range(self.iterations):
                optimizer.step(objective.force(optimizer), iteration)
                if self._has_converged(optimizer, iteration + 1):
                    break
            found += optimizer.transforms()
        return group.with_transforms(found)

    def _has_converged(self, optimizer: Optimizer, steps: int) -> bool:
        """Steps keep their length at the optimum, but then cancel. So several are looked at together."""
        if not self.tolerance_vox or steps % constants.CHECK_EVERY or steps == self.iterations:
            return False
        return optimizer.travelled_vox() < self.tolerance_vox * constants.CHECK_EVERY


def _own(level: Descent, group: ScanGroup) -> losses.Similarity:
    if group.guidance.similarity is None:
        raise InputError("the plan was made with a metric of your own; pass that function again")
    return group.guidance.similarity


METRICS: dict[str, Callable[[Descent, ScanGroup], losses.Similarity]] = {
    "correlation": lambda level, _: losses.LocalCorrelationLoss(level.radius_vox, level.floor, level.signed),
    "mind": lambda level, _: losses.MINDLoss(floor=level.floor),
    "mi": lambda *_: losses.MutualInformationLoss(),
    "mse": lambda *_: losses.MSELoss(),
    "low_rank": lambda _, group: losses.LowRankLoss(spacing=group.fixed.grid.spacing_mm.tolist()),
    "own": _own,
}


class Objective:
    """The weighted similarities of one level, with all that depends on one image alone done once."""

    def __init__(self, group: ScanGroup, level: Descent) -> None:
        members, starts, self.guidance = group.members, group.transforms, group.guidance
        terms = [(METRICS[name](level, group), weight) for name, weight in level.metrics.items()]
        fixed = group.fixed.at(level.spacing_mm, level.blur_vox, level.slices)
        scans = []
        for member, start in zip(members if len(set(members)) > 1 else members[:1], starts, strict=False):
            scan = member.at(level.spacing_mm, level.blur_vox, level.slices)
            axes_mm = start.matrix[:3, :3] @ fixed.grid.affine[:3, :3]
            # MIND's channels follow the grid's axes, so the two grids must run alike.
            turned = abs(scan.grid.inverse[:3, :3] @ axes_mm - np.eye(3))[scan.grid.spans].max() > _ALIKE
            scans.append(scan.along(axes_mm) if turned and "mind" in level.metrics else scan)
        self.grid, self.weight = fixed.grid, fixed.weight
        targets = [loss.describe(fixed.values) for loss, _ in terms]
        self.ascents = [loss.ascent(target, weight) for (loss, weight), target in zip(terms, targets, strict=True)]
        self.masked = len({scan.grid.shape for scan in scans}) > 1 or any(scan.weight is not None for scan in scans)
        shape, sources = np.max([scan.grid.shape for scan in scans], 0), []
        for scan in scans:
            channels = [loss.describe(scan.values) for loss, _ in terms]
            sources.append(_padded(channels, scan.weight, shape) if self.masked else _joined(channels, 1))
        edges = itertools.accumulate((part.shape[1] for part in channels), initial=0)
        self.parts, self.source = [slice(*ends) for ends in itertools.pairwise(edges)], _joined(sources, 0)
        named = zip(level.metrics, self.parts, targets, strict=True)
        self.symmetric = [(part, target) for name, part, target in named if name in level.symmetric]
        frames = np.stack([self.grid.affine, *(scan.grid.inverse for scan in scans)])
        self.from_fixed, self.to_moving = torch.from_numpy(frames).to(self.source.device).tensor_split([1])
        self.matrices: Tensor | None = None

    def force(self, optimizer: Optimizer) -> Tensor:
        if optimizer.matrices is not self.matrices:
            self.matrices = optimizer.matrices
            self.in_voxels = (self.to_moving @ self.matrices @ self.from_fixed).float()
        field = optimizer.field()
        warped = sample(self.source, field, self.in_voxels, self.grid.shape, coverage=True)
        if self.masked:
            warped[:, -1] *= warped[:, -2]
        if self.weight is not None:
            warped[:, -1:] *= self.weight
        counts = warped[:, -1:]
        slopes = [slope(warped[:, part], counts) for slope, part in zip(self.ascents, self.parts, strict=True)]
        for part, target in self.symmetric:
            warped[:, part].lerp_(target, 0.5)
        return self.guidance.add_forces(force(slopes, warped), self.grid, optimizer.matrices, field)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


def _padded(channels: list[Tensor], weight: Tensor | None, shape: np.ndarray) -> Tensor:
    """A scan's channels grown to the shape of its batch, and a last channel that is 1 where they count."""
    values = _joined(channels, 1)
    padding = [side for extra in (shape - values.shape[2:])[::-1].tolist() for side in (0, extra)]
    weight = torch.ones_like(values[:, :1]) if weight is None else weight
    return torch.cat([functional.pad(values, padding, "replicate"), functional.pad(weight, padding)], 1)
