"""Stages that change how a pair's scans are seen, and not how they are aligned."""

import dataclasses

import numpy as np
import torch

from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.preprocessing.curves import bend, histogram_curve, through_curve
from rankreg.preprocessing.foreground import foreground_of
from rankreg.preprocessing.scan import Scan
from rankreg.registration.differences import counted
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.stage import Stage

_ONE_SIGMA = 0.16  # a blurred edge has this value one standard deviation away
_SAMPLED_SIDE = 48
_NEAR_BODY = 0.3  # of a voxel's neighbours. The body's own threshold would cut off the dark end of one histogram


@dataclasses.dataclass(frozen=True)
class BiasCorrection(Stage):
    """Takes the bias field out of both scans. In its dark parts, edges would count as flat."""

    def __call__(self, group: ScanGroup) -> ScanGroup:
        return group.with_scans(group.fixed.bias_corrected, group.moving.bias_corrected)


@dataclasses.dataclass(frozen=True)
class HistogramMatching(Stage):
    """Gives the moving scan the fixed one's histogram, where the two overlap.

    Under another curve of brightness, as from another sequence, every soft edge seems to lie a little to one side.
    """

    least_bend: float = 0.1  # a straighter curve is put down to anatomy, and the scan is left as it is

    def __call__(self, group: ScanGroup) -> ScanGroup:
        fixed, moving, transform = group.fixed, group.moving, group.transform
        # Single voxels are picked, as their means would have another histogram.
        grid = fixed.grid.resized(np.minimum(fixed.grid.shape, _SAMPLED_SIDE))
        own = Transform.linear(grid, grid).resample(fixed.values[:, :1], fixed.grid, grid, nearest=True)[:, :1]
        other, inside = transform.resample(moving.values[:, :1], moving.grid, grid, nearest=True).split(1, 1)
        near_body = filters.box(grid.shape, 1)(foreground_of(own)) > _NEAR_BODY
        chosen = near_body & (inside * counted(fixed.without_blank(), moving.without_blank(), transform, grid) > 0.9)
        source, target = other[chosen].cpu().numpy(), own[chosen].cpu().numpy()
        if not len(source):
            return group
        curve = histogram_curve(source, target)
        if bend(curve, source) < self.least_bend:
            return group
        values = torch.cat([through_curve(moving.values[:, :1], curve), moving.values[:, 1:]], 1)
        return group.with_scans(fixed, dataclasses.replace(moving, values=values))


@dataclasses.dataclass(frozen=True)
class BlankMask(Stage):
    """Leaves out a scan's blank part, as of a stripped skull or beyond a cone beam."""

    fixed: bool = False
    moving: bool = False

    def __call__(self, group: ScanGroup) -> ScanGroup:
        fixed = group.fixed.without_blank() if self.fixed else group.fixed
        return group.with_scans(fixed, group.moving.without_blank() if self.moving else group.moving)


@dataclasses.dataclass(frozen=True)
class BlankRim(Stage):
    """Lets the edge of a masked blank count again, in place of the dark skull. Or the other brain spills over it."""

    width_mm: float

    def __call__(self, group: ScanGroup) -> ScanGroup:
        return group.with_scans(self._with_rim(group.fixed), self._with_rim(group.moving))

    def _with_rim(self, scan: Scan) -> Scan:
        if scan.weight is None or scan.blank is None:
            return scan
        blur = filters.gaussian(scan.grid.shape, filters.rounded(self.width_mm / scan.grid.spacing_mm))
        rim = scan.blank * (blur(scan.weight) > _ONE_SIGMA)
        return dataclasses.replace(scan, weight=scan.weight.maximum(rim))


@dataclasses.dataclass(frozen=True)
class Swap(Stage):
    """The fixed and the moving scan change places, until the next swap."""

    def __call__(self, group: ScanGroup) -> ScanGroup:
        forward = group.transform
        # On a fixed grid of its own nodes, the inverse is found on no finer one.
        backward = dataclasses.replace(forward, fixed=forward.field_grid).inverse()
        backward = dataclasses.replace(backward, moving=forward.fixed, inverse_of=None)
        return dataclasses.replace(group, fixed=group.moving, members=(group.fixed,), transforms=(backward,))


@dataclasses.dataclass(frozen=True)
class Crop(Stage):
    """Cuts the air off the fixed scan, so that later levels spend nothing on it. The field runs on beyond the box."""

    spacing_mm: float  # of the voxels in which the body is found, and the margin about it

    def __call__(self, group: ScanGroup) -> ScanGroup:
        fixed, coarse = group.fixed, group.fixed.at(self.spacing_mm)
        body = coarse.foreground[0, 0].cpu().numpy() > 0.5
        if not body.any():
            return group
        zoom = np.divide(fixed.grid.shape, coarse.grid.shape)
        first, end = np.array([(part.start, part.stop) for part in coarse.grid.box_about(body, 1)]).T
        return dataclasses.replace(group, fixed=fixed.cropped(fixed.grid.box(first * zoom, end * zoom - 1)))
