"""Stages that change how a pair's scans are seen, and not how they are aligned."""

import dataclasses

from rankreg.registration.group import ScanGroup
from rankreg.registration.stages.stage import Stage


@dataclasses.dataclass(frozen=True)
class BiasCorrection(Stage):
    """Takes the bias field out of both scans. In its dark parts, edges would count as flat."""

    def __call__(self, group: ScanGroup) -> ScanGroup:
        return group.with_scans(group.fixed.bias_corrected, group.moving.bias_corrected)


@dataclasses.dataclass(frozen=True)
class BlankMask(Stage):
    """Leaves out a scan's blank part, as of a stripped skull or beyond a cone beam. Its edge is no anatomy."""

    fixed: bool = False
    moving: bool = False

    def __call__(self, group: ScanGroup) -> ScanGroup:
        fixed = group.fixed.without_blank if self.fixed else group.fixed
        return group.with_scans(fixed, group.moving.without_blank if self.moving else group.moving)


@dataclasses.dataclass(frozen=True)
class Swap(Stage):
    """The fixed and the moving scan change places, until the next swap."""

    def __call__(self, group: ScanGroup) -> ScanGroup:
        forward = group.transform
        # On a fixed grid of its own nodes, the inverse is found on no finer one.
        backward = dataclasses.replace(forward, fixed=forward.field_grid).inverse()
        backward = dataclasses.replace(backward, moving=forward.fixed, inverse_of=None)
        return dataclasses.replace(group, fixed=group.moving, members=(group.fixed,), transforms=(backward,))
