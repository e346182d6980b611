"""Focal change within one patient, such as the growth of a ventricle, which a smooth field passes over."""

import dataclasses

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from rankreg.geometry.intensity import spread_sample
from rankreg.ops import filters
from rankreg.ops.descent import central_differences
from rankreg.preprocessing.foreground import foreground_of
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.planning import constants
from rankreg.registration.stages.stage import Stage

_WHOLLY = 0.97  # of a blurred voxel must lie in both scans
_ALIKE = 0.25  # of the range; scans that differ by more do not show the same tissue


@dataclasses.dataclass(frozen=True)
class FocalChange(Stage):
    """Leaves out all but the surroundings of edges that both scans have, and that are still out of place.

    Free levels can then follow those, and leave the rest as it is. With no such edges, nothing changes.
    """

    spacing_mm: float  # at which the scans are aligned; they are compared on coarser voxels

    def __call__(self, group: ScanGroup) -> ScanGroup:
        shells, blobs = _shells_and_blobs(*self._compared(group))
        if not shells.any():
            return group
        reach = constants.FOCAL_REACH_VOX
        free = ndimage.binary_dilation(shells, iterations=reach) & ~ndimage.binary_dilation(blobs, iterations=reach)
        elsewhere = torch.from_numpy(~free).to(group.fixed.values)[None, None]
        shares = filters.resize(free.shape, group.fixed.grid.shape)(elsewhere)
        return dataclasses.replace(group, fixed=group.fixed.leaving_out(shares))

    def _compared(self, group: ScanGroup) -> tuple[Tensor, Tensor, Tensor]:
        """Both scans, and where both count. Reduced on grids of their own, each would alias edges in its own way."""
        fixed, moving = (scan.reduced(self.spacing_mm) for scan in (group.fixed, group.moving))
        warped = group.transform.resample(_with_weight(moving), moving.grid, fixed.grid)
        counts = warped[:, -1:] if moving.weight is None else warped[:, -1:] * warped[:, 1:2]
        shape = np.minimum(fixed.grid.shape, fixed.grid.shape_at(constants.FOCAL_ZOOM * self.spacing_mm))
        reduce = filters.resize(fixed.grid.shape, tuple(shape.tolist()), (constants.FOCAL_BLUR_VOX,) * 3)
        counts = reduce(counts if fixed.weight is None else counts * fixed.weight) > _WHOLLY
        return reduce(fixed.values[:, :1]), reduce(warped[:, :1]), counts.float()


def _with_weight(scan: Scan) -> Tensor:
    return scan.values[:, :1] if scan.weight is None else torch.cat([scan.values[:, :1], scan.weight], 1)


def _shells_and_blobs(first: Tensor, second: Tensor, counts: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Where two scans differ. A shell is a thin layer at an edge of both; a blob, such as a lesion, is any other."""
    difference = _unexplained(first, second, counts)[0, 0].cpu().numpy()
    in_body = difference[(foreground_of(first) * counts)[0, 0].cpu().numpy() > 0]
    shells, blobs = np.zeros((2, *difference.shape), bool)
    if not in_body.size:
        return shells, blobs
    least = max(constants.FOCAL_DIFFERENCE, constants.FOCAL_OVER_USUAL * np.median(abs(spread_sample(in_body))))
    for differs in (difference > least, difference < -least):
        if np.count_nonzero(differs) < constants.LEAST_SHELL_VOXELS:
            continue
        numbered, _ = ndimage.label(differs)
        sizes = np.bincount(numbered[differs])
        for number, box in enumerate(ndimage.find_objects(numbered), 1):
            if sizes[number] >= constants.LEAST_SHELL_VOXELS:
                inside = numbered[box] == number
                here, there = (_gradients(scan[:, :, *box], inside) for scan in (first, second))
                if not _is_shared(here, there):
                    blobs[box] |= inside
                elif _shift_vox(difference[box][inside], here, there) > constants.LEAST_SHELL_SHIFT_VOX:
                    shells[box] |= inside
    return shells, blobs


def _unexplained(first: Tensor, second: Tensor, counts: Tensor) -> Tensor:
    """The difference of two scans, less what two scanners would make of the same anatomy.

    That is another scale of brightness, another blur along each axis, and shading. Tissue that one scan lacks tells
    nothing of these.
    """
    in_both = counts * (abs(first - second) < _ALIKE)
    mean = (first + second) / 2
    curvatures = [mean.roll(1, axis) + mean.roll(-1, axis) - 2 * mean for axis in (2, 3, 4)]
    terms = torch.stack([torch.ones_like(mean), mean, mean.square(), *curvatures]).flatten(1)
    counted = terms * in_both.flatten()
    amounts = torch.linalg.pinv(counted @ terms.T) @ (counted @ (first - second).flatten())
    difference = first - second - (amounts @ terms).view_as(mean)
    widen = filters.gaussian(tuple(mean.shape[2:]), (constants.FOCAL_SHADING_VOX,) * 3)
    shading = widen(difference * in_both) / (widen(mean * in_both) + 0.01)
    return (difference - shading * mean) * counts


def _gradients(scan: Tensor, inside: np.ndarray) -> np.ndarray:
    return central_differences(scan)[0, 0].cpu().numpy()[:, inside]


def _shift_vox(difference: np.ndarray, here: np.ndarray, there: np.ndarray) -> float:
    """How far an edge has moved. At a steep one, the slightest error makes a plain difference."""
    return float(abs(difference).sum() / np.linalg.norm((here + there) / 2, axis=0).sum())


def _is_shared(here: np.ndarray, there: np.ndarray) -> bool:
    """An edge that has moved runs the same way in both scans. About a lesion, only one of them has an edge."""
    return bool(2 * (here * there).sum() > constants.SHARED_EDGES * ((here**2).sum() + (there**2).sum()))
