"""What a registration network minimises."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rankreg.losses.similarity import Similarity
from rankreg.ops.regularity import bending_energy
from rankreg.ops.sampling import sample


class RegistrationLoss(nn.Module):
    """similarity(moving ∘ field, fixed) + bending_weight · bending energy.

    Both terms are taken per voxel, and the energy in voxels of the network's grid, so one weight serves all sizes.
    """

    def __init__(self, similarity: Similarity, bending_weight: float) -> None:
        super().__init__()
        self.similarity, self.bending_weight = similarity, bending_weight

    def extra_repr(self) -> str:
        return f"bending_weight={self.bending_weight}"

    def forward(self, field: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """`batch` holds "image", the fixed and moving channels, and "inside", which is 1 where each has voxels."""
        fixed, moving = batch["image"].split(1, 1)
        # Where the fixed scan has no voxels, the two are made to agree. That works for any similarity.
        warped = torch.lerp(fixed, sample(moving, field), batch["inside"][:, :1])
        return self.similarity(warped, fixed) + self.bending_weight * bending_energy(field)
