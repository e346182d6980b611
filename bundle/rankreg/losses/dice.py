"""The multi-scale Dice loss of WeaklyReg (Hu et al., Med Image Anal 49, 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rankreg.losses.labels import LabelLoss, warp_group
from rankreg.ops import filters

_SPACE, _EMPTY = (-3, -2, -1), 1e-3


class WeaklyRegLoss(LabelLoss):
    """One minus the soft Dice of each label with the first member's, averaged over Gaussian scales."""

    def __init__(self, sigmas_vox: Sequence[float] = (0, 1, 2, 4, 8)) -> None:
        super().__init__()
        self.sigmas_vox = tuple(sigmas_vox)

    def extra_repr(self) -> str:
        return f"sigmas_vox={self.sigmas_vox}"

    def describe(self, image: Tensor, shares: Tensor) -> Tensor:
        return shares[:, 1:]

    def forward(self, anatomy: Tensor, field: Tensor, counts: Tensor) -> Tensor:
        warped = warp_group(anatomy, field) * counts[:, None]
        scores = []
        for sigma in self.sigmas_vox:
            blur = filters.gaussian(tuple(warped.shape[3:]), (sigma,) * 3)
            first, others = blur(warped.flatten(1, 2)).view_as(warped).tensor_split([1], 1)
            sizes = first.sum(_SPACE) + others.sum(_SPACE)
            scores.append((2 * (first * others).sum(_SPACE) + _EMPTY) / (sizes + _EMPTY))
        return 1 - torch.stack(scores).mean()
