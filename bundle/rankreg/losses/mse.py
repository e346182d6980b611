"""The mean squared difference."""

from collections.abc import Callable

import torch
from torch import Tensor

from rankreg.losses.similarity import Ascent, Similarity


class MSELoss(Similarity):
    def against(self, fixed: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda warped: (warped - fixed).square().mean()

    def ascent(self, fixed: Tensor, weight: float) -> Ascent:
        scaled = 2 * weight * fixed
        return lambda warped, _: torch.sub(scaled, warped, alpha=2 * weight)
