"""What a registration network minimises."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rankreg.losses.similarity import Similarity
from rankreg.ops import filters
from rankreg.ops.regularity import bending_energy
from rankreg.ops.sampling import sample

_EARLIER_WEIGHT = 0.1
_FLAT = 0.01  # a local variance below this is not amplified
_SPREAD = 0.2  # of the result, as of a scan in [0, 1]; so the bending weight means the same with and without


class RegistrationLoss(nn.Module):
    """similarity(moving ∘ field, fixed) + bending_weight · bending energy.

    Both terms are taken per voxel, and the energy in voxels of the network's grid, so one weight serves all sizes.

    With `contrast_sigma_vox`, both images first lose their local mean and contrast, over a Gaussian of that width. A
    loss on differences then stops deforming anatomy to make up for shading. Zero leaves them as the papers do.
    """

    def __init__(self, similarity: Similarity, bending_weight: float, contrast_sigma_vox: float = 0) -> None:
        super().__init__()
        self.similarity, self.bending_weight, self.contrast_sigma_vox = similarity, bending_weight, contrast_sigma_vox

    def extra_repr(self) -> str:
        return f"bending_weight={self.bending_weight}, contrast_sigma_vox={self.contrast_sigma_vox}"

    def forward(self, fields: Sequence[Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        """`batch` holds "image", the fixed and moving channels, and "inside", which is 1 where each has voxels.

        `fields` are those after each stage. The earlier ones are scored too, lightly, so that none can leave its
        errors for the next to undo.
        """
        fixed, moving = (image.contiguous() for image in self._levelled(batch["image"]).split(1, 1))
        describe = self.similarity.describe
        dissimilarity = self.similarity.against(describe(fixed))
        # Where the fixed scan has no voxels, the two are made to agree. That works for any similarity.
        warped = [torch.lerp(fixed, sample(moving, field), batch["inside"][:, :1]) for field in fields]
        *earlier, last = (dissimilarity(describe(image)) for image in warped)
        return last + _EARLIER_WEIGHT * sum(earlier) + self.bending_weight * bending_energy(fields[-1])

    def _levelled(self, images: Tensor) -> Tensor:
        if not self.contrast_sigma_vox:
            return images
        local_mean = filters.gaussian(tuple(images.shape[2:]), (self.contrast_sigma_vox,) * 3)
        detail = images - local_mean(images)
        return detail * (local_mean(detail.square()) + _FLAT).rsqrt() * _SPREAD + 0.5
