"""A network of the papers' form as a stage of registration."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, as_batch
from rankreg.networks import RegistrationNet
from rankreg.ops import filters
from rankreg.ops.sampling import sample
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.stage import Stage

_MOST_VOXELS = 2**25
_SLACK = 1.15  # a scan this much larger than the training grid still uses it; the field extends over the rest


@dataclasses.dataclass(frozen=True)
class Network(Stage):
    """The model's field takes the place of any deformation so far."""

    is_level = True
    common_space: bool = False  # the members meet in their own mean space, and not at the fixed scan

    def __call__(self, group: ScanGroup) -> ScanGroup:
        if not isinstance(group.network, RegistrationNet):
            raise InputError("the plan has a network stage, so it needs the model that it was made with")
        fixed = group.fixed.grid if self.common_space else group.fixed
        return group.with_transforms(predict(fixed, group.members, group.transforms, group.network))


def grid_about(scan: Grid, shape: tuple[int, ...], spacing_mm: float) -> Grid:
    """A network's grid, about the centre of a scan and along its axes. A 2-D one lies on each slice of a volume."""
    if shape[0] > 1 or not scan.spans.all():
        return Grid.centred(shape, scan.direction * spacing_mm, scan.centre_mm)
    stack = scan.slices_first()
    steps = stack.direction * [stack.spacing_mm[0], spacing_mm, spacing_mm]
    return Grid.centred((stack.shape[0], *shape[1:]), steps, scan.centre_mm)


def resampled(scan: Scan, grid: Grid, matrix: np.ndarray) -> Tensor:
    """A scan's first channel at `matrix` of a network's grid, and its coverage. Training and use both see this."""
    image, source = scan.values[:, :1], scan.grid
    shape = tuple(np.minimum(source.shape, source.shape_at(grid.spacing_mm[1])).tolist())
    if math.prod(shape) < 0.7 * source.voxels:  # average first, or the network would see aliasing
        image, source = filters.resize(source.shape, shape)(image), source.resized(shape)
    return sample(image, None, as_batch(source.inverse @ matrix @ grid.affine, image), grid.shape, coverage=True)


def predict(
    fixed: Scan | Grid, members: Sequence[Scan], starts: Sequence[Transform], network: RegistrationNet
) -> list[Transform]:
    """Deform a group from the linear part of its `starts`, towards a fixed scan or to a common space on a bare grid."""
    implicit = isinstance(fixed, Grid)
    grid = _grid_for(fixed if isinstance(fixed, Grid) else fixed.grid, network)
    placed = [(scan, start.matrix) for scan, start in zip(members, starts, strict=True)]
    placed = placed if isinstance(fixed, Grid) else [(fixed, np.eye(4)), *placed]
    image = torch.cat([resampled(scan, grid, matrix)[:, :1] for scan, matrix in placed], 1)
    if network.planar:  # each slice is a group of its own
        fields = network(image.transpose(0, 2), implicit).unflatten(0, (grid.shape[0], -1))[:, :, :, 0].movedim(0, 2)
    else:
        fields = network(image, implicit)
    return [
        dataclasses.replace(start, field=field[None].contiguous(), field_grid=grid)
        for start, field in zip(starts, fields, strict=True)
    ]


def _grid_for(scan: Grid, network: RegistrationNet) -> Grid:
    if network.planar and scan.spans.all() and "slices" not in network.traits:
        raise InputError("the model was trained on 2-D images, and these are 3-D")
    needed = (scan.slices_first() if network.planar else scan).extent_mm / network.spacing_mm
    spans = scan.spans & [not network.planar, True, True]
    sides = np.where(needed > _SLACK * np.array(network.shape), 4 * np.ceil(needed / 4), network.shape)
    grid = grid_about(scan, tuple(int(side) for side in np.where(spans, sides, 1)), network.spacing_mm)
    if grid.voxels > _MOST_VOXELS or needed[spans].max() < 4:
        size = "×".join(f"{side:.0f}" for side in needed[::-1])
        raise InputError(
            f"the model does not fit this scan, which spans {size} of its {network.spacing_mm:g} mm voxels"
        )
    return grid
