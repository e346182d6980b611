"""Mutual information, from a joint histogram with linear bins."""

from collections.abc import Callable

import torch
from torch import Tensor

from rankreg.losses.similarity import Similarity
from rankreg.ops import filters


class MutualInformationLoss(Similarity):
    """Minus the mutual information, in nats, of each channel of images in [0, 1].

    A warped value is shared between its two nearest bins, so memory does not grow with the number of bins. The
    histogram is then smoothed by `sigma_bins`, which keeps the gradient steady on small images.
    """

    def __init__(self, bins: int = 32, sigma_bins: float = 0.8) -> None:
        super().__init__()
        self.bins, self.sigma_bins = bins, sigma_bins

    def against(self, fixed: Tensor) -> Callable[[Tensor], Tensor]:
        bins = self.bins
        rows = (fixed.flatten(2).clamp(0, 1) * (bins - 1)).round().long() * bins
        smooth = filters.gaussian((1, bins, bins), (0, self.sigma_bins, self.sigma_bins)).transposed  # keeps the total

        def loss(warped: Tensor) -> Tensor:
            position = warped.flatten(2).clamp(0, 1) * (bins - 1)
            lower = position.detach().floor().clamp_max(bins - 2)
            cells, share = rows + lower.long(), position - lower
            counts = position.new_zeros(*position.shape[:2], bins * bins)
            counts = counts.scatter_add(2, cells, 1 - share).scatter_add(2, cells + 1, share)
            joint = smooth(counts.unflatten(2, (1, bins, bins))) / position.shape[2]
            return (_entropy(joint) - _entropy(joint.sum(-1)) - _entropy(joint.sum(-2))).mean()

        return loss


def _entropy(shares: Tensor) -> Tensor:
    return -(shares * torch.log(shares + 1e-7)).flatten(2).sum(2)
