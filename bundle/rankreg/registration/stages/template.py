"""The stages of a group: its members' mean as the fixed scan, in a space that favours none of them."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, translation
from rankreg.ops.sampling import compose
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.stage import Stage

_CENTRING_STEPS, _CENTRED_VOX = 6, 0.01


@dataclasses.dataclass(frozen=True)
class Template(Stage):
    """Makes the fixed scan anew, as the mean of the aligned members, fine enough for a level of that spacing."""

    spacing_mm: float
    leave_out: Sequence[int] = ()  # members of another contrast; a mean with them would look like nothing

    def __call__(self, group: ScanGroup) -> ScanGroup:
        kept = group.without(self.leave_out)
        mean = mean_scan(kept.members, kept.transforms, group.fixed.source, self.spacing_mm)
        return dataclasses.replace(group, fixed=mean)


@dataclasses.dataclass(frozen=True)
class ByContrast(Stage):
    """One level in two forms, so that members of another contrast do not set the terms for the rest."""

    is_level: ClassVar[bool] = True

    same: Stage
    different: Stage
    unlike: Sequence[int]  # the members that get the second form

    def __call__(self, group: ScanGroup) -> ScanGroup:
        found: dict[int, Transform] = {}
        alike = [n for n in range(len(group.members)) if n not in self.unlike]
        for level, places in ((self.same, alike), (self.different, self.unlike)):
            if places:
                found.update(zip(places, level(group.only(places)).transforms, strict=True))
        return group.with_transforms(found[n] for n in sorted(found))

    def of_member(self, place: int) -> Stage:
        return self.different if place in self.unlike else self.same


@dataclasses.dataclass(frozen=True)
class Centring(Stage):
    """Moves the common space to the members' middle: their fields, which share a grid, or else their matrices."""

    rigid: bool = False  # linear transforms must stay rigid

    def __call__(self, group: ScanGroup) -> ScanGroup:
        if group.transform.is_linear:
            matrices = np.stack([transform.matrix for transform in group.transforms])
            matrices = matrices @ np.linalg.inv(mean_matrix(matrices, group.fixed.grid.centre_mm, self.rigid))
            pairs = zip(group.transforms, matrices, strict=True)
            return group.with_transforms(dataclasses.replace(old, matrix=matrix) for old, matrix in pairs)
        fields = [transform.field for transform in group.transforms]
        for _ in range(_CENTRING_STEPS):
            back = sum(fields[1:], fields[0]) / -len(fields)
            if back.abs().max() < _CENTRED_VOX:
                break
            fields = [compose(field, back) for field in fields]
        return group.with_transforms(
            dataclasses.replace(old, field=field) for old, field in zip(group.transforms, fields, strict=True)
        )


def mean_matrix(matrices: np.ndarray, centre_mm: np.ndarray, rigid: bool) -> np.ndarray:
    """The mean turn, stretch and shift of (n, 4, 4), about a point."""
    left, stretches, right = np.linalg.svd(matrices[:, :3, :3])
    turn_left, _, turn_right = np.linalg.svd((left @ right).mean(0))
    mean = np.eye(4)
    mean[:3, :3] = turn_left @ turn_right @ (np.eye(3) if rigid else ((right.mT * stretches[:, None]) @ right).mean(0))
    return translation((matrices @ [*centre_mm, 1]).mean(0)[:3]) @ mean @ translation(-centre_mm)


def mean_scan(scans: Sequence[Scan], transforms: Sequence[Transform], grid: Grid, spacing_mm: float = 0) -> Scan:
    """The mean of the scans, each where it has voxels, on `grid` or on one that is fine enough for that level."""
    whole = grid.reoriented()
    target = whole.resized(np.minimum(whole.shape, whole.shape_at(spacing_mm / 2))) if spacing_mm else whole
    channels = scans[0].values.shape[1]
    total, count = scans[0].values.new_zeros(1, channels + 1, *target.shape).tensor_split([channels], 1)
    for scan, transform in zip(scans, transforms, strict=True):
        scan = scan if target.shape == whole.shape else scan.at(spacing_mm / 2)
        source = scan.values if scan.weight is None else torch.cat([scan.values, scan.weight], 1)
        warped = transform.resample(source, scan.grid, target)
        weight = warped[:, channels:].prod(1, keepdim=True) + 1e-4  # where no member reaches, their borders carry on
        total.addcmul_(warped[:, :channels], weight)
        count += weight
    return Scan(total / count, target, grid)
