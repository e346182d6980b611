"""Mutual information, from a smoothed joint histogram."""

from collections.abc import Callable

import torch
from torch import Tensor

from rankreg.losses.similarity import Ascent, Similarity
from rankreg.ops import filters

_TINY = 1e-7


class MutualInformationLoss(Similarity):
    """Minus the mutual information, in nats, of each channel of images in [0, 1].

    A warped value is shared between its two nearest bins, so memory does not grow with the number of bins. The
    histogram is then smoothed by `sigma_bins`, which keeps the gradient steady on small images.
    """

    def __init__(self, bins: int = 32, sigma_bins: float = 0.8) -> None:
        super().__init__()
        self.bins = bins
        self.mean = filters.gaussian((1, bins, bins), (0, sigma_bins, sigma_bins))
        self.spread = self.mean.transposed  # keeps the histogram's total

    def against(self, fixed: Tensor) -> Callable[[Tensor], Tensor]:
        rows = self._bin(fixed) * self.bins

        def loss(warped: Tensor) -> Tensor:
            position = warped.flatten(2).clamp(0, 1) * (self.bins - 1)
            lower = position.detach().floor().clamp_max(self.bins - 2)
            cells, share = rows + lower.long(), position - lower
            joint = self._joint(cells, 1 - share) + self._joint(cells + 1, share)
            return (_entropy(joint) - _entropy(joint.sum(-1)) - _entropy(joint.sum(-2))).mean()

        return loss

    def ascent(self, fixed: Tensor, weight: float) -> Ascent:
        """The slope of the pointwise mutual information, looked up at each voxel's nearest bin."""
        rows = self._bin(fixed) * self.bins

        def slope(warped: Tensor, counts: Tensor) -> Tensor:
            cells = self._bin(warped).add_(rows)
            joint = self._joint(cells, counts.flatten(2).expand(cells.shape)) + _TINY
            pointwise = self.mean((joint / joint.sum(-2, keepdim=True)).log_())
            table = torch.gradient(pointwise, dim=-1)[0].mul_(weight * (self.bins - 1))
            return table.flatten(2).gather(2, cells).view(warped.shape)

        return slope

    def _bin(self, image: Tensor) -> Tensor:
        return image.flatten(2).clamp(0, 1).mul_(self.bins - 1).add_(0.5).long()

    def _joint(self, cells: Tensor, weights: Tensor) -> Tensor:
        counts = weights.new_zeros(*cells.shape[:2], self.bins**2).scatter_add(2, cells, weights)
        return self.spread(counts.unflatten(2, (1, self.bins, self.bins))) / cells.shape[2]


def _entropy(shares: Tensor) -> Tensor:
    return -(shares * torch.log(shares + _TINY)).flatten(2).sum(2)
