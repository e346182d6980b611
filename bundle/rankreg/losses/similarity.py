"""What the trainer and the solver ask of a measure of similarity."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Ascent = Callable[[Tensor, Tensor], Tensor]  # takes the warped description, and how much each voxel counts


def as_volume(images: Tensor) -> Tensor:
    """(batch, channel, y, x) as a volume of one plane; a volume as it is. A MONAI tensor sheds its metadata."""
    images = images.as_subclass(Tensor) if type(images) is not Tensor else images
    if images.ndim not in (4, 5):
        raise ValueError(f"images must be (batch, channel, *space) in 2-D or 3-D, not {tuple(images.shape)}")
    return images[:, :, None] if images.ndim == 4 else images


class Similarity(nn.Module):
    """A loss between a warped image and a fixed one, both (batch, channel, *space) and scaled to about [0, 1].

    A subclass gives `against`, and may give a quicker `ascent` for the solver. Each does the work that depends on the
    fixed image alone just once.
    """

    def forward(self, warped: Tensor, fixed: Tensor) -> Tensor:
        warped, fixed = as_volume(warped), as_volume(fixed)
        if warped.shape[1:] != fixed.shape[1:]:
            raise ValueError(f"warped is {tuple(warped.shape)} but fixed is {tuple(fixed.shape)}")
        return self.against(self.describe(fixed.detach().to(warped.dtype)))(self.describe(warped))

    def describe(self, image: Tensor) -> Tensor:
        """The channels that are compared. A solver finds them once and warps them."""
        return image

    def against(self, fixed: Tensor) -> Callable[[Tensor], Tensor]:
        """The loss as a function of the warped description alone."""
        raise NotImplementedError

    def ascent(self, fixed: Tensor, weight: float) -> Ascent:
        """A function that tells how each warped value should change to lower the loss, at a scale of one voxel."""
        loss = self.against(fixed)

        def slope(warped: Tensor, counts: Tensor) -> Tensor:
            with torch.enable_grad():
                values = fixed.lerp(warped, counts).requires_grad_()  # voxels that do not count are made to agree
                gradient = torch.autograd.grad(loss(values), values)[0]
            return gradient.nan_to_num() * (-weight * len(warped) * warped[0, 0].numel())

        return slope
