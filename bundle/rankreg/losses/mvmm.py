"""The multivariate mixture model of MvMM-RegNet (Luo and Zhuang, 2020): one likelihood for the loss and for fusion."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Buffer

from rankreg.errors import InputError, is_number, unknown
from rankreg.losses.appearance import APPEARANCES
from rankreg.losses.labels import LabelLoss, warp_group
from rankreg.ops import filters


class MvMMLoss(LabelLoss):
    """Minus the log-likelihood of Eq. 5, for each member and voxel, so one bending weight serves all group sizes.

    Args:
        appearance: the model of p(A | S): "ncc", "ecc", "mog" or "mask".
        sigma_vox: the width of the Gaussian in p(S | k), Eq. 6; one number, or one for each of z, y and x.
        prior: a weight for each class, background first. By default all are equal.
        floor: added to each member's term, so that one member cannot veto a class, and far-off voxels still pull.
    """

    def __init__(
        self,
        appearance: str = "ncc",
        sigma_vox: float | Sequence[float] = 2.0,
        prior: Sequence[float] | None = None,
        floor: float = 1e-3,
    ) -> None:
        super().__init__()
        if appearance not in APPEARANCES:
            raise unknown("appearance model", appearance, APPEARANCES)
        if prior is not None and not (isinstance(prior, list | tuple) and all(is_number(p) and p > 0 for p in prior)):
            raise InputError(f"the class prior must be a list of numbers above 0, not {prior!r}")
        self.appearance, self.prior, self.floor = appearance, prior, floor
        self.weights = None if prior is None else Buffer(torch.tensor(prior, dtype=torch.float32))
        self.sigma_vox = tuple(sigma_vox) if isinstance(sigma_vox, Sequence) else (sigma_vox,) * 3

    def extra_repr(self) -> str:
        return f"appearance={self.appearance}, sigma_vox={self.sigma_vox}, prior={self.prior}, floor={self.floor}"

    def describe(self, image: Tensor, shares: Tensor) -> Tensor:
        """p(S | k) for each class, and then p(A | S) for each."""
        if self.prior is not None and len(self.prior) != shares.shape[1]:
            raise InputError(f"the class prior has {len(self.prior)} weights, and the labels {shares.shape[1]} classes")
        consistency = filters.gaussian(tuple(shares.shape[2:]), self.sigma_vox)(shares)
        return torch.cat([consistency, APPEARANCES[self.appearance](image, shares, self.sigma_vox)], 1)

    def log_joint(self, terms: Tensor) -> Tensor:
        """log πₖ Πᵢ termᵢₖ, from (batch, member, class, z, y, x). In logarithms, large groups do not underflow."""
        weights = terms.new_ones(terms.shape[2]) if self.weights is None else self.weights
        return (terms + self.floor).log().sum(1) + (weights / weights.sum()).log().view(-1, 1, 1, 1)

    def posterior(self, terms: Tensor) -> Tensor:
        """Eq. 10: the probability of each class at each voxel."""
        return self.log_joint(terms).softmax(1)

    def forward(self, anatomy: Tensor, field: Tensor, counts: Tensor) -> Tensor:
        consistency, appearance = anatomy.chunk(2, 2)
        terms = warp_group(consistency, field) * warp_group(appearance, field.detach())
        return self._of_terms(terms, len(field) // len(anatomy), counts)

    @torch.no_grad()
    def if_aligned(self, anatomy: Tensor, field: Tensor, counts: Tensor) -> Tensor:
        consistency, appearance = anatomy[:, :1].chunk(2, 2)
        terms = (consistency * appearance).expand(-1, anatomy.shape[1], -1, -1, -1, -1)
        return self._of_terms(terms, len(field) // len(anatomy), counts)

    def _of_terms(self, terms: Tensor, movers: int, counts: Tensor) -> Tensor:
        if 1 < movers < terms.shape[1]:
            # A fixed member counts once for each mover. Or they could outvote it, and agree by erasing every structure.
            terms = torch.cat([terms[:, :1].expand(-1, movers - 1, -1, -1, -1, -1), terms], 1)
        likelihood = self.log_joint(terms).logsumexp(1, keepdim=True)
        shares = counts / counts.sum((2, 3, 4), keepdim=True).clamp_min(1)
        return -(likelihood * shares).sum() / terms.shape[:2].numel()
