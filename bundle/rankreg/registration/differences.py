"""Blobs that are brighter, or darker, in one scan than in the other once the two are aligned. They share a contrast."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.intensity import spread_sample
from rankreg.geometry.transform import Transform
from rankreg.ops.morphology import dilated, eroded
from rankreg.preprocessing.scan import Scan
from rankreg.registration.planning import constants

_SURROUNDINGS_VOX = 3


class Differences(NamedTuple):
    """Masks on one scan's coarse grid."""

    missing: np.ndarray  # tissue that the other scan lacks, such as a lesion
    moved: np.ndarray  # a structure that both have, and that the transform has not matched


def differences(scan: Scan, other: Scan, to_other: Transform, margin: float) -> Differences:
    """For coarse levels of two scans. A blob differs by over `margin`, and is at least three voxels thick."""
    warped, covered = to_other.resample(other.values[:, :1], other.grid, scan.grid)[0].cpu().numpy()
    counts = counted(scan, other, to_other, scan.grid)[0, 0].cpu().numpy() * covered > 0.5
    own, found = scan.values[0, 0].cpu().numpy(), Differences(*np.zeros((2, *scan.grid.shape), bool))
    if not counts.any():
        return found
    warped = _on_scale_of(own, warped, counts)
    for sign in (1, -1):
        numbered = _thick_blobs((sign * (own - warped) > margin) & counts, scan.grid)
        for number, box in enumerate(ndimage.find_objects(numbered), 1):
            around = tuple(slice(max(part.start - _SURROUNDINGS_VOX, 0), part.stop + _SURROUNDINGS_VOX) for part in box)
            blob = _Blob(numbered[around] == number, sign * own[around], sign * warped[around], counts[around])
            if blob.has_counterpart():
                found.moved[around] |= blob.inside
            elif blob.stands_alone(margin):
                found.missing[around] |= blob.inside
    return found


def _thick_blobs(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """What is left of a mask by opening, numbered. That is little, so it is grown again only within its box."""
    axes = [axis for axis, side in enumerate(mask.shape) if side > 2]  # the others have no room for a core
    cores, numbered = eroded(mask, axes), np.zeros(mask.shape, np.int32)
    if cores.any():
        box = grid.box_about(cores, 1)
        numbered[box], _ = ndimage.label(dilated(cores[box], axes))
    return numbered


def counted(fixed: Scan, moving: Scan, transform: Transform, grid: Grid) -> Tensor:
    """1 where neither scan is left out, on a grid of the fixed space."""
    weight = fixed.values.new_ones(1, 1, *grid.shape)
    for scan, to_scan in ((fixed, Transform.linear(grid, grid)), (moving, transform)):
        if scan.weight is not None:
            weight *= to_scan.resample(scan.weight, scan.grid, grid)[:, :1]
    return weight


@dataclasses.dataclass
class _Blob:
    """A box about a blob, with signs such that `own` is the brighter in it."""

    inside: np.ndarray
    own: np.ndarray
    other: np.ndarray
    counts: np.ndarray

    def __post_init__(self) -> None:
        self.with_edge = dilated(self.inside)

    def has_counterpart(self) -> bool:
        """Whether it borders on tissue that is like it, or like what it replaces, in both scans at once.

        A cavity that has only grown or shrunk borders on both. A lesion borders on the second alone.
        """
        level = (self.own[self.inside].mean() + self.other[self.inside].mean()) / 2
        edge = self.with_edge & ~self.inside & self.counts
        bright = np.count_nonzero(np.minimum(self.own, self.other)[edge] > level)
        dark = np.count_nonzero(np.maximum(self.own, self.other)[edge] < level)
        return bool(min(bright, dark) > constants.COUNTERPART * np.count_nonzero(edge))

    def stands_alone(self, margin: float) -> bool:
        """Whether its surroundings match. If they do not, the whole region is out of place."""
        nearby = dilated(self.with_edge, steps=_SURROUNDINGS_VOX - 1) & ~self.with_edge
        mismatches = abs(self.own - self.other)[nearby & self.counts] > margin
        return bool(mismatches.sum() < constants.MISMATCHED * mismatches.size)


def _on_scale_of(own: np.ndarray, other: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The other scan's values, with this one's 10th and 90th percentiles."""
    samples = np.sort([spread_sample(own[counts]), spread_sample(other[counts])])
    tenth = samples.shape[1] // 10
    (low, high), (other_low, other_high) = samples[:, [tenth, -1 - tenth]]
    if other_high - other_low < 0.1:  # nearly all is background, which gives no scale
        return other
    return (other - other_low) * ((high - low) / (other_high - other_low)) + low
