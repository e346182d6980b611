"""Local normalised cross-correlation."""

from collections.abc import Callable

from torch import Tensor

from rankreg.losses.similarity import Ascent, Similarity
from rankreg.ops import filters
from rankreg.ops.correlation import LocalCorrelation


class LocalCorrelationLoss(Similarity):
    """One minus the mean of `signed`·r + (1 − `signed`)·r², where r is the correlation in a box about each voxel.

    The signed part suits images of one contrast, where a bright-to-dark edge must not match a dark-to-bright one. The
    squared part serves across contrasts. Variance below `floor` counts as flat.
    """

    def __init__(self, radius_vox: float = 2, floor: float = 1e-3, signed: float = 0.0) -> None:
        super().__init__()
        self.radius_vox, self.floor, self.signed = radius_vox, floor, signed

    def correlation(self, fixed: Tensor) -> LocalCorrelation:
        return LocalCorrelation(fixed, filters.box(tuple(fixed.shape[2:]), self.radius_vox), self.floor)

    def agreement(self, r: Tensor) -> Tensor:
        return r * (self.signed + (1 - self.signed) * r) if self.signed else r.square()

    def against(self, fixed: Tensor) -> Callable[[Tensor], Tensor]:
        correlation = self.correlation(fixed)
        return lambda warped: 1 - self.agreement(correlation(warped)).mean()

    def ascent(self, fixed: Tensor, weight: float) -> Ascent:
        correlation = self.correlation(fixed)
        return lambda warped: correlation.ascent(warped, weight * self.signed, 2 * weight * (1 - self.signed))
