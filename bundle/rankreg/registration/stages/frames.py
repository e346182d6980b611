"""The stages of a series. Each makes a target for every frame, and runs a level of the pairwise solver against it."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.matching import Matching
from rankreg.registration.solver import Descent
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.template import mean_scan

_MOST_SAMPLED = 32  # frames that make up a target; more would add little, and time would grow with their square
_BORDER_SHARE = 1e-3  # where no frame reaches, their borders carry on


@dataclasses.dataclass(frozen=True)
class FrameLevel(Stage):
    """Frames are solved one at a time and keep no pyramid, so memory does not grow with the levels."""

    level: Matching | Descent

    def __call__(self, group: ScanGroup) -> ScanGroup:
        found = []
        for target, frame, start in zip(self.targets(group), group.members, group.transforms, strict=True):
            found.append(self.level(ScanGroup(target, (frame.without_levels(),), (start,))).transform)
        return group.with_transforms(found)

    def targets(self, group: ScanGroup) -> Iterator[Scan]:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class ToFrame(FrameLevel):
    """One frame is every frame's target. Unlike a mean, it is sharp however far apart the frames still are."""

    frame: int = 0

    def targets(self, group: ScanGroup) -> Iterator[Scan]:
        values, counts = aligned(group, [self.frame], group.fixed.grid.spacing_mm.min())
        target = Scan(values, group.fixed.grid, group.fixed.source, counts if counts.min() < 1 else None)
        return itertools.repeat(target, len(group.members))


@dataclasses.dataclass(frozen=True)
class ToMean(FrameLevel):
    """The mean of the aligned frames is every frame's target."""

    def targets(self, group: ScanGroup) -> Iterator[Scan]:
        return itertools.repeat(mean_frame(group), len(group.members))


@dataclasses.dataclass(frozen=True)
class ToLowRank(FrameLevel):
    """A frame's target is its projection on the leading principal components of the other aligned frames.

    That target has the frame's own contrast and the others' place. The frame itself is left out of the components,
    or they would hold its motion and its noise, and it would seem aligned already.
    """

    rank: int = 2

    def targets(self, group: ScanGroup) -> Iterator[Scan]:
        count, spacing_mm = len(group.members), self.level.spacing_mm
        grid, sample = group.fixed.reduced(spacing_mm).grid, sampled(count)
        values, counts = aligned(group, sample, spacing_mm)
        # Where a frame has left the field of view, the others' mean stands in for it.
        mean = (values * (counts + _BORDER_SHARE)).sum(0, keepdim=True) / (counts + _BORDER_SHARE).sum(0)
        basis = _rows(mean.lerp(values, counts))
        gram = _inner_products(basis, basis)
        for first in range(0, count, _MOST_SAMPLED):  # a batch at a time, so that memory does not grow
            frames = range(first, min(first + _MOST_SAMPLED, count))
            if count > len(sample):  # otherwise the sample is the one batch
                values, counts = aligned(group, frames, spacing_mm)
            products = _inner_products(_rows(mean.lerp(values, counts)), basis)
            weights = [
                projection_weights(gram, row, used=np.not_equal(sample, frame), rank=self.rank)
                for frame, row in zip(frames, products, strict=True)
            ]
            projections = basis.new_tensor(np.stack(weights)) @ basis
            for projection, own in zip(projections, values, strict=True):
                target = projection.view_as(mean).add_(own.mean()).clamp_(0, 1)
                yield Scan(target, grid, group.fixed.source)


def projection_weights(gram: np.ndarray, products: np.ndarray, used: np.ndarray, rank: int) -> np.ndarray:
    """The blend of the `used` frames that is an image's projection on their first `rank` principal components.

    `gram` holds the frames' inner products with each other, and `products` those with the image.
    """
    variances, components = np.linalg.eigh(gram[np.ix_(used, used)])
    variances, components = variances[-rank:], components[:, -rank:]
    weights = np.zeros(len(gram))
    weights[used] = components @ (products[used] @ components / (variances + 1e-6 * variances[-1]))
    return weights


def sampled(count: int, most: int = _MOST_SAMPLED) -> list[int]:
    """Frames from all over a series of `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def mean_frame(group: ScanGroup) -> Scan:
    frames = sampled(len(group.members))
    scans, transforms = [group.members[n] for n in frames], [group.transforms[n] for n in frames]
    return mean_scan(scans, transforms, group.fixed.source)


def aligned(group: ScanGroup, frames: Sequence[int], spacing_mm: float) -> tuple[Tensor, Tensor]:
    """Those frames in the common space at one level, and how much each voxel counts: both (frame, 1, z, y, x)."""
    grid = group.fixed.reduced(spacing_mm).grid
    values, counts = group.fixed.values.new_empty(2, len(frames), 1, *grid.shape)
    for place, frame in enumerate(frames):
        scan, transform = group.members[frame].without_levels().reduced(spacing_mm), group.transforms[frame]
        values[place], counts[place] = transform.resample(scan.values, scan.grid, grid)[0]
        if scan.weight is not None:
            counts[place] *= transform.resample(scan.weight, scan.grid, grid)[0, 0]
    return values, counts


def _rows(values: Tensor) -> Tensor:
    """A row for each frame, less its own mean."""
    return values.flatten(1) - values.flatten(1).mean(1, keepdim=True)


def _inner_products(first: Tensor, second: Tensor) -> np.ndarray:
    """Of each row of the first with each row of the second."""
    return (first @ second.T).double().cpu().numpy()
