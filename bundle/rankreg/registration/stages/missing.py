"""Tissue that one scan lacks: finding it, and carrying the field through it."""

import dataclasses

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.planning import constants
from rankreg.registration.stages.stage import Stage

_SURROUNDINGS_VOX = 3


@dataclasses.dataclass(frozen=True)
class MissingTissue(Stage):
    """Leaves out each blob that is brighter, or darker, than anything near it in the other scan.

    No deformation could explain it, and a free one would squeeze it away. The scans must share a contrast.
    """

    spacing_mm: float
    margin: float = 0.15  # of the intensity range

    def __call__(self, group: ScanGroup) -> ScanGroup:
        fixed, moving, forward = group.fixed, group.moving, group.transform
        nodes = fixed.at(2 * self.spacing_mm).grid
        coarse = dataclasses.replace(forward, fixed=nodes, field=forward.field_on(nodes), field_grid=nodes)
        return group.with_scans(self._without(fixed, moving, coarse), self._without(moving, fixed, coarse.inverse()))

    def _without(self, scan: Scan, other: Scan, to_other: Transform) -> Scan:
        near, far = scan.at(self.spacing_mm), other.at(self.spacing_mm)
        warped, covered = to_other.resample(far.values[:, :1], far.grid, near.grid).split(1, 1)
        counts = (_counted(near, far, to_other, near.grid) * covered)[0, 0].cpu().numpy() > 0.5
        if not counts.any():
            return scan
        blobs = self._unexplained(near.values[0, 0].cpu().numpy(), warped[0, 0].cpu().numpy(), counts)
        if not blobs.any():
            return scan
        grown = ndimage.binary_dilation(blobs, np.ones((3, 3, 3)))  # their edges must go too
        shares = filters.resize(near.grid.shape, scan.grid.shape)(torch.from_numpy(grown)[None, None].to(scan.values))
        return scan.leaving_out(shares)

    def _unexplained(self, own: np.ndarray, other: np.ndarray, counts: np.ndarray) -> np.ndarray:
        other = _on_scale_of(own, other, counts)
        blobs = np.zeros(own.shape, bool)
        for sign in (1, -1):
            thick = ndimage.binary_opening((sign * (own - other) > self.margin) & counts, _neighbours(own.shape))
            numbered, _ = ndimage.label(thick)
            for number, box in enumerate(ndimage.find_objects(numbered), 1):
                around = tuple(slice(max(part.start - _SURROUNDINGS_VOX, 0), part.stop + _SURROUNDINGS_VOX) for part in box)
                blob = numbered[around] == number
                if self._stands_alone(blob, sign * own[around], sign * other[around], counts[around]):
                    blobs[around] |= blob
        return blobs

    def _stands_alone(self, blob: np.ndarray, own: np.ndarray, other: np.ndarray, counts: np.ndarray) -> bool:
        """A structure that has moved or grown has a counterpart beside it, or surroundings that do not match either."""
        edge = ndimage.binary_dilation(blob)
        nearby = ndimage.binary_dilation(edge, iterations=_SURROUNDINGS_VOX - 1) & counts
        level = (own[blob].mean() + other[blob].mean()) / 2
        counterpart = np.count_nonzero(nearby & (other > level)) / np.count_nonzero(blob)
        mismatches = abs(own - other)[nearby & ~edge] > self.margin
        return counterpart < constants.COUNTERPART and mismatches.sum() < constants.MISMATCHED * mismatches.size


def _on_scale_of(own: np.ndarray, other: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The other scan's values, with this one's 10th and 90th percentiles."""
    (low, high), (other_low, other_high) = (np.quantile(values[counts], (0.1, 0.9)) for values in (own, other))
    return (other - other_low) * ((high - low) / max(other_high - other_low, 1e-6)) + low


def _neighbours(shape: tuple[int, ...]) -> np.ndarray:
    """A voxel with those that share a face with it, along the axes that have room for them."""
    return ndimage.generate_binary_structure(3, 1)[tuple(slice(None) if side > 2 else slice(1, 2) for side in shape)]


@dataclasses.dataclass(frozen=True)
class Inpainting(Stage):
    """Where either scan is left out, the field becomes the smoothest one that meets its surroundings."""

    def __call__(self, group: ScanGroup) -> ScanGroup:
        pairs = zip(group.members, group.transforms, strict=True)
        return group.with_transforms(_inpainted(group.fixed, member, transform) for member, transform in pairs)


def _counted(fixed: Scan, moving: Scan, transform: Transform, grid: Grid) -> Tensor:
    """1 where neither scan is left out, on a grid of the fixed space."""
    counted = fixed.values.new_ones(1, 1, *grid.shape)
    for scan, to_scan in ((fixed, Transform.linear(grid, grid)), (moving, transform)):
        if scan.weight is not None:
            counted *= to_scan.resample(scan.weight, scan.grid, grid)[:, :1]
    return counted


def _inpainted(fixed: Scan, moving: Scan, transform: Transform) -> Transform:
    if transform.is_linear or (fixed.weight is None and moving.weight is None):
        return transform
    nodes, field = transform.field_grid, transform.field
    near, far = (scan.at(nodes.mean_of(nodes.spacing_mm)) for scan in (fixed, moving))
    kept = _counted(near, far, transform, nodes).square()
    for sigma_vox in constants.INPAINTING_SIGMAS_VOX:
        field = torch.lerp(filters.gaussian(nodes.shape, (sigma_vox,) * 3)(field), transform.field, kept)
    return dataclasses.replace(transform, field=field)
