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

    def against(self, fixed: Tensor) -> Callable[[Tensor], Tensor]:
        correlation = self.correlation(fixed)

        def loss(warped: Tensor) -> Tensor:
            r = correlation(warped)
            squared = (1 - self.signed) * r.square().mean()
            return 1 - squared - self.signed * r.mean() if self.signed else 1 - squared

        return loss

    def ascent(self, fixed: Tensor, weight: float) -> Ascent:
        correlation = self.correlation(fixed)
        weights = weight * self.signed, 2 * weight * (1 - self.signed)
        # Voxels that do not count are made to agree. Left as they are, they would bias their neighbours' windows.
        return lambda warped, counts: correlation.ascent(fixed.lerp(warped, counts), *weights)
