"""The stages of a `ResidualNet`: it describes the scans, and corrects the solver's field."""

import dataclasses
import weakref
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid, is_thick
from rankreg.geometry.transform import Transform, as_batch
from rankreg.networks import ResidualNet
from rankreg.ops import filters
from rankreg.ops.constants import voxel_indices
from rankreg.ops.sampling import compose, positions
from rankreg.preprocessing.normalisation import normalised
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.preparation import Crop
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.template import mean_scan

_SLACK, _SLICE_SLACK = 1.25, 2.0  # voxels within this factor of the network's are kept, as resampling would blur them
_TINT = 0.05  # of the range; so a doubtful boundary stays below the floor of the correlation
_MARGIN_VOX = 3  # of air about the body


@dataclasses.dataclass(frozen=True)
class Description(Stage):
    """The network reads each scan, for its later stages."""

    common_space: bool = False  # the fixed scan is a template, so its description is the mean of its members'

    def __call__(self, group: ScanGroup) -> ScanGroup:
        network = _network_of(group)
        members = tuple(described(scan, network) for scan in group.members)
        if self.common_space:
            fixed = mean_scan(members, group.transforms, group.fixed.source)
        else:
            fixed = described(group.fixed, network)
        return dataclasses.replace(group, described=(fixed, *members))


@dataclasses.dataclass(frozen=True)
class LearnedAlignment(Deformable):
    """A deformable level on the structures that the network has found, on the scans as it denoised them, or on both."""

    on: Literal["classes", "denoised", "both"] = "classes"

    def __call__(self, group: ScanGroup) -> ScanGroup:
        if self.on == "denoised":
            fixed, *members = map(_denoised, _descriptions(group))
        elif not _network_of(group).classes:
            raise InputError("the plan aligns structures, so it needs a model that was trained with labels")
        elif self.on == "classes":
            fixed, *members = map(classes_of, _descriptions(group))
            members = [_with_border(member) for member in members]
        else:
            fixed, *members = map(_both, _descriptions(group))
            fixed = Crop(_MARGIN_VOX * self.spacing_mm)(dataclasses.replace(group, fixed=fixed)).fixed
        found = super().__call__(dataclasses.replace(group, fixed=fixed, members=tuple(members)))
        return group.with_transforms(found.transforms)


@dataclasses.dataclass(frozen=True)
class Correction(Stage):
    """The network predicts the displacement that is left."""

    is_level = True

    def __call__(self, group: ScanGroup) -> ScanGroup:
        network, (fixed, *members) = _network_of(group), _descriptions(group)
        grid = network_grid(fixed.grid, network.spacing_mm, network.planar)
        seen, found = _on_grid(fixed.values, fixed.grid, grid), []
        for moving, transform in zip(members, group.transforms, strict=True):
            counts = torch.ones_like(moving.values[:, :1]) if moving.weight is None else moving.weight
            start = start_field(transform, grid, moving.grid)
            correction = network.corrections(seen, torch.cat([moving.values, counts], 1), start)[-1]
            field = compose(transform.field_on(grid), correction)
            found.append(dataclasses.replace(transform, field=field, field_grid=grid))
        return group.with_transforms(found)


def network_grid(scan: Grid, spacing_mm: np.ndarray, planar: bool) -> Grid:
    """The scan's extent in voxels that a network of that spacing can take. Thick slices lie along the first axis."""
    if not (planar or is_thick(spacing_mm)):
        return scan.resized(scan.shape_at(np.clip(scan.spacing_mm, spacing_mm / _SLACK, spacing_mm * _SLACK)))
    stack, slack = scan.slices_first(), np.array([np.inf if planar else _SLICE_SLACK, _SLACK, _SLACK])
    return stack.resized(stack.shape_at(np.clip(stack.spacing_mm, spacing_mm / slack, spacing_mm * slack)))


def start_field(transform: Transform, fixed: Grid, moving: Grid) -> torch.Tensor:
    """The whole transform as one field, from the voxel indices of one grid to those of another."""
    field = transform.field_on(fixed)
    matrix = as_batch(moving.inverse @ transform.matrix @ fixed.affine, field)
    return positions(field, matrix, fixed.shape, field) - voxel_indices(fixed.shape, field)


_known: "weakref.WeakKeyDictionary[Scan, Scan]" = weakref.WeakKeyDictionary()  # a target is read once for all atlases


def described(scan: Scan, network: ResidualNet) -> Scan:
    """The scan, with the network's description of it as its channels."""
    if scan not in _known:
        grid = network_grid(scan.grid, network.spacing_mm, network.planar)
        values = _on_grid(network.describe(_on_grid(scan.values[:, :1], scan.grid, grid)), grid, scan.grid)
        _known[scan] = dataclasses.replace(scan, values=values)
    return _known[scan]


def _on_grid(values: torch.Tensor, source: Grid, target: Grid) -> torch.Tensor:
    """For grids of one extent, whose axes may come in another order."""
    order = abs(source.direction.T @ target.direction).argmax(0).tolist()
    values = values.permute(0, 1, *(2 + axis for axis in order)).contiguous()
    shape = tuple(values.shape[2:])
    return values if shape == target.shape else filters.resize(shape, target.shape)(values)


def _denoised(description: Scan) -> Scan:
    return dataclasses.replace(description, values=normalised(description.values[:, :1]))


def classes_of(description: Scan) -> Scan:
    """The probability of each class, the background first."""
    classes = description.values[:, 1:]
    return dataclasses.replace(description, values=torch.cat([1 - classes.sum(1, keepdim=True), classes], 1))


def _both(description: Scan) -> Scan:
    """The scan, and a faint colour for each class. Three channels tell them apart as well as one for each does."""
    image, classes = description.values.tensor_split([1], 1)
    count = classes.shape[1]
    colours = np.cos(np.pi * np.outer((1, 2, 3), np.arange(count) + 1.5) / (count + 1))
    tints = torch.einsum("nc,bczyx->bnzyx", classes.new_tensor(_TINT * colours), classes)
    return dataclasses.replace(description, values=torch.cat([image, tints], 1))


def _with_border(classes: Scan) -> Scan:
    """Background all about the scan. Without it, nothing draws back a structure that is mapped just beyond the edge."""
    grid = classes.grid
    padding = np.repeat(grid.spans[::-1], 2).astype(int).tolist()
    background = functional.pad(classes.values[:, :1], padding, value=1)
    values = torch.cat([background, functional.pad(classes.values[:, 1:], padding)], 1)
    weight = None if classes.weight is None else functional.pad(classes.weight, padding, "replicate")
    wider = Grid.centred(values.shape[2:], grid.affine[:3, :3], grid.centre_mm)
    return dataclasses.replace(classes, values=values, grid=wider, weight=weight)


def _network_of(group: ScanGroup) -> ResidualNet:
    if not isinstance(group.network, ResidualNet):
        raise InputError("the plan has a network's stages, so it needs the model that it was made with")
    return group.network


def _descriptions(group: ScanGroup) -> tuple[Scan, ...]:
    if not group.described:
        raise InputError("the plan needs a description stage before the network's other stages")
    return group.described
