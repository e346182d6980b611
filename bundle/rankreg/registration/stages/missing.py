"""Tissue that one scan lacks: finding it, and carrying the field through it."""

import dataclasses

import numpy as np
import torch
from scipy import ndimage

from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan
from rankreg.registration.differences import counted, differences
from rankreg.registration.group import ScanGroup
from rankreg.registration.planning import constants
from rankreg.registration.stages.stage import Stage


@dataclasses.dataclass(frozen=True)
class MissingTissue(Stage):
    """Leaves out each blob that is brighter, or darker, than the other scan there, and has no counterpart in it.

    No deformation could explain it, and a free one would squeeze it away. The scans must share a contrast.
    """

    spacing_mm: float
    margin: float = constants.PLAIN_DIFFERENCE  # of the intensity range

    def __call__(self, group: ScanGroup) -> ScanGroup:
        fixed, moving, forward = group.fixed, group.moving, group.transform
        near, far = fixed.at(self.spacing_mm), moving.at(self.spacing_mm)
        in_fixed = differences(near, far, forward, self.margin).missing
        if not in_fixed.any():  # a blob of either scan shows here, even if the field has squeezed it
            return group
        nodes = fixed.at(2 * self.spacing_mm).grid  # the inverse of a coarse copy is quick, and good enough
        backward = dataclasses.replace(forward, fixed=nodes, field=forward.field_on(nodes), field_grid=nodes).inverse()
        in_moving = differences(far, near, backward, self.margin).missing
        return group.with_scans(_without(fixed, in_fixed), _without(moving, in_moving))


def _without(scan: Scan, blobs: np.ndarray) -> Scan:
    if not blobs.any():
        return scan
    grown = ndimage.binary_dilation(blobs, iterations=constants.BLOB_MARGIN_VOX)  # their edges must go too
    resize = filters.resize(blobs.shape, scan.grid.shape)
    return scan.leaving_out(resize(torch.from_numpy(grown)[None, None].to(scan.values)))


@dataclasses.dataclass(frozen=True)
class Inpainting(Stage):
    """Where either scan is left out, the field becomes the smoothest one that meets its surroundings."""

    def __call__(self, group: ScanGroup) -> ScanGroup:
        pairs = zip(group.members, group.transforms, strict=True)
        return group.with_transforms(_inpainted(group.fixed, member, transform) for member, transform in pairs)


def _inpainted(fixed: Scan, moving: Scan, transform: Transform) -> Transform:
    if transform.is_linear or (fixed.weight is None and moving.weight is None):
        return transform
    nodes, field = transform.field_grid, transform.field
    near, far = (scan.at(nodes.mean_of(nodes.spacing_mm)) for scan in (fixed, moving))
    kept = counted(near, far, transform, nodes).square()
    for sigma_vox in constants.INPAINTING_SIGMAS_VOX:
        field = torch.lerp(filters.gaussian(nodes.shape, (sigma_vox,) * 3)(field), transform.field, kept)
    return dataclasses.replace(transform, field=field)
