"""Stages that change how a pair's scans are seen, and not how they are aligned."""

import dataclasses

import numpy as np

from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.stage import Stage

_ONE_SIGMA = 0.16  # a blurred edge has this value one standard deviation away


@dataclasses.dataclass(frozen=True)
class BiasCorrection(Stage):
    """Takes the bias field out of both scans. In its dark parts, edges would count as flat."""

    def __call__(self, group: ScanGroup) -> ScanGroup:
        return group.with_scans(group.fixed.bias_corrected, group.moving.bias_corrected)


@dataclasses.dataclass(frozen=True)
class BlankMask(Stage):
    """Leaves out a scan's blank part, as of a stripped skull or beyond a cone beam."""

    fixed: bool = False
    moving: bool = False

    def __call__(self, group: ScanGroup) -> ScanGroup:
        fixed = _without_blank(group.fixed) if self.fixed else group.fixed
        return group.with_scans(fixed, _without_blank(group.moving) if self.moving else group.moving)


def _without_blank(scan: Scan) -> Scan:
    return scan if scan.blank is None else scan.leaving_out(scan.blank)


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
