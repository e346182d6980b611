"""The low-rank loss of Regnet-LRR (Jia et al., "A low-rank representation for unsupervised registration", 2021)."""

import dataclasses
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.losses.similarity import Ascent, Similarity, as_volume

_EPSILON = 1e-12  # under the root, so that the norm's gradient is finite at zero
_ROUNDING = 1e-6  # of the largest singular value


class LowRankLoss(Similarity):
    """‖Uᵣᵀ W Vᵣ − Σᵣ‖_F / √voxels, where U Σ Vᵀ is the SVD of each slice of the fixed image and W is the warped slice.

    The leading singular vectors of a noisy slice span its anatomy and little of its noise. Dividing by √voxels makes
    the loss a root mean square, so one regularisation weight serves all image sizes. The SVD gets no gradient.

    Args:
        rank: a whole number; a fraction of the slice's shorter side; or "auto", which keeps the singular values that
            stand above the noise of each slice (Gavish and Donoho, IEEE Trans Inf Theory 60(8), 2014).
        axis: the spatial axis that is sliced, or "all" for the mean over the three. By default it is the axis of the
            coarsest `spacing`, and the first of equals. A 2-D image is its own slice.
        spacing: the voxel's size along each spatial axis.

    Example:
        >>> loss = LowRankLoss(rank=0.5)
        >>> fixed = torch.rand(2, 1, 24, 32, 32)  # (batch, channel, *space), in 2-D or 3-D
        >>> float(loss(fixed.clone(), fixed)) < 1e-5
        True
    """

    def __init__(
        self, rank: int | float | str = 0.5, axis: int | str | None = None, spacing: Sequence[float] = (1, 1, 1)
    ) -> None:
        super().__init__()
        whole, fraction = type(rank) is int and rank >= 1, isinstance(rank, float) and 0 < rank < 1
        if not (whole or fraction or rank == "auto"):
            raise InputError(f"rank must be a whole number, a fraction between 0 and 1, or 'auto', not {rank!r}")
        if axis not in (None, "all", 0, 1, 2):
            raise InputError(f"the slicing axis must be 0, 1, 2 or 'all', not {axis!r}")
        self.rank = rank
        self.axis = max(range(len(spacing)), key=lambda index: round(spacing[index], 3)) if axis is None else axis

    def extra_repr(self) -> str:
        return f"rank={self.rank}, axis={self.axis}"

    def against(self, fixed: Tensor) -> Callable[[Tensor], Tensor]:
        bases = self._bases(fixed)

        def loss(warped: Tensor) -> Tensor:
            # Uᵣᵀ F Vᵣ is Σᵣ, so projecting the difference gives Eq. 4 with less rounding.
            squares = [basis.project(warped - fixed).square().flatten(1).sum(1) for basis in bases]
            return (torch.stack(squares) / fixed[0].numel() + _EPSILON).sqrt().mean()

        return loss

    def ascent(self, fixed: Tensor, weight: float) -> Ascent:
        """Follows the squared loss, which has the same minimum and the scale of the mean squared difference."""
        bases = self._bases(fixed)
        return lambda warped, counts: _mean_approximation(bases, (fixed - warped) * counts) * (2 * weight)

    def approximation(self, image: Tensor) -> Tensor:
        """The image as the loss sees it: Uᵣ Σᵣ Vᵣᵀ for each slice."""
        return _mean_approximation(self._bases(as_volume(image)), as_volume(image)).view_as(image)

    def rank_for(self, shape: Sequence[int]) -> int | None:
        """The rank for slices of this shape; None if each slice finds its own."""
        side = min(shape)
        if isinstance(self.rank, str):
            return None
        if self.rank >= side:
            size = "×".join(map(str, shape))
            raise InputError(f"rank {self.rank} removes nothing from slices of {size}; choose one below {side}")
        return self.rank if isinstance(self.rank, int) else max(1, min(round(self.rank * side), side - 1))

    def _axes(self, fixed: Tensor) -> list[int]:
        flat = [axis for axis in range(3) if fixed.shape[2 + axis] == 1]
        return flat[:1] or ([0, 1, 2] if self.axis == "all" else [int(self.axis)])

    def _bases(self, fixed: Tensor) -> list["_Basis"]:
        return [_Basis(axis, *self._vectors(fixed.detach().movedim(2 + axis, 2))) for axis in self._axes(fixed)]

    def _vectors(self, slices: Tensor) -> tuple[Tensor, Tensor]:
        rank = self.rank_for(slices.shape[3:])
        left, values, right = singular(slices)
        if rank is not None:
            return left[..., :rank], right[..., :rank]
        ratio = min(slices.shape[3:]) / max(slices.shape[3:])
        threshold = (0.56 * ratio**3 - 0.95 * ratio**2 + 1.82 * ratio + 1.43) * values.median(-1, keepdim=True).values
        kept = (values >= torch.minimum(threshold, values[..., :1]))[..., None, :]
        return left * kept, right * kept


def singular(slices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, Σ and V, up to the signs of their columns, which the loss ignores.

    A GPU would take the SVDs one slice at a time; it takes eigenvectors in a batch. Squaring needs float64. Where a
    slice has too few components, as a blank one has, the further vectors on its longer side are zero.
    """
    if slices.shape[-2] < slices.shape[-1]:
        return singular(slices.mT)[::-1]
    precise = slices.double()
    squares, right = (part.flip(-1) for part in torch.linalg.eigh(precise.mT @ precise))
    values = squares.clamp_min(0).sqrt()
    left = precise @ right * torch.where(values > _ROUNDING * values[..., :1], 1 / values, 0)[..., None, :]
    return left.to(slices.dtype), values.to(slices.dtype), right.to(slices.dtype)


@dataclasses.dataclass(frozen=True)
class _Basis:
    axis: int
    left: Tensor
    right: Tensor

    def project(self, volume: Tensor) -> Tensor:
        return self.left.mT @ volume.movedim(2 + self.axis, 2) @ self.right

    def restore(self, projection: Tensor) -> Tensor:
        return (self.left @ projection @ self.right.mT).movedim(2, 2 + self.axis)


def _mean_approximation(bases: Sequence[_Basis], volume: Tensor) -> Tensor:
    return torch.stack([basis.restore(basis.project(volume)) for basis in bases]).mean(0)
