"""How well a transform aligns two scans, with no ground truth."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.transform import Transform
from rankreg.losses import LocalCorrelationLoss, MutualInformationLoss
from rankreg.preprocessing.scan import Scan
from rankreg.registration.placement import coarse_spacing, plain_starts


@dataclasses.dataclass(frozen=True)
class Alignment:
    """Local correlation r over the overlap, with the middle of the fixed scan counting most."""

    overlap: float  # the share of the fixed scan that the moving one covers
    mean: float  # of r
    square: float  # the mean of r²
    polarity: float  # +1 if every edge runs the same way in both scans, −1 if every one is reversed

    def correlation(self, signed: bool) -> float:
        """The mean or, across contrasts, the root mean square."""
        return self.mean if signed else self.square**0.5

    def score(self, signed: bool) -> float:
        """Correlation, weighted so that a small and lucky overlap does not win, as odds.

        A head matches itself well at any angle. Odds keep the difference between a good fit and a very good one.
        """
        agreement = max(self.mean if signed else self.square, 0) * self.overlap**0.5
        return agreement / (1.001 - agreement)


class AlignmentScorer:
    """Measures transforms between two scans at one resolution."""

    def __init__(self, fixed: Scan, moving: Scan, spacing_mm: float, equalised: bool = False) -> None:
        self.fixed, self.moving = fixed.at(spacing_mm), moving.at(spacing_mm)
        if equalised:
            self.fixed, self.moving = self.fixed.equalised, self.moving.equalised
        self.correlation = LocalCorrelationLoss().correlation(self.fixed.values[:, :1])
        z, y, x = (1 - ((2 * np.arange(side) + 1) / side - 1) ** 2 for side in self.fixed.grid.shape)
        weight = torch.from_numpy(z[:, None, None] * y[:, None] * x).to(fixed.values)
        weight = weight if self.fixed.weight is None else weight * self.fixed.weight[0, 0]
        self.weight = weight / weight.sum()
        image = self.moving.values[:, :1]
        self.source: Tensor = image if self.moving.weight is None else torch.cat([image, self.moving.weight], 1)

    def __call__(self, transforms: Sequence[Transform]) -> list[Alignment]:
        warped = torch.cat(
            [transform.resample(self.source, self.moving.grid, self.fixed.grid) for transform in transforms]
        )
        r = self.correlation(warped[:, :1])[:, 0]
        weight = self.weight * warped[:, 1:].prod(1)  # the coverage, and the moving mask if there is one
        weighted = weight * r
        sums = torch.stack([part.sum((1, 2, 3)) for part in (weight, weighted, weighted * r, weighted * r.abs())], 1)
        return [
            Alignment(overlap, total / max(overlap, 1e-9), square / max(overlap, 1e-9), polar / max(square, 1e-9))
            for overlap, total, square, polar in sums.tolist()
        ]

    def information(self, transform: Transform) -> float:
        """Mutual information over the overlap, in nats."""
        warped = transform.resample(self.source, self.moving.grid, self.fixed.grid)[0]
        counts = warped[1:].prod(0) * self.weight > 0
        return information_between(warped[0][counts], self.fixed.values[0, 0][counts]) if counts.any() else 0.0


def information_between(first: Tensor, second: Tensor) -> float:
    """The mutual information of two lists of values in [0, 1], in nats."""
    return -float(MutualInformationLoss(bins=17, sigma_bins=0)(first.view(1, 1, 1, -1), second.view(1, 1, 1, -1)))


def plain_score(fixed: Scan, moving: Scan) -> float:
    """How well two scans fit with no registration, as their headers place them or with matched centres."""
    starts = [Transform.linear(fixed.source, moving.source, each) for each in plain_starts(fixed.source, moving.source)]
    alignments = AlignmentScorer(fixed, moving, coarse_spacing(fixed.grid, moving.grid))(starts)
    return max(alignment.score(signed=False) for alignment in alignments)
