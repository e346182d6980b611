"""What the trainer asks of a loss on labels."""

import torch
from torch import Tensor, nn

from rankreg.ops.sampling import sample


def warp_group(maps: Tensor, field: Tensor) -> Tensor:
    """Warp (batch, member, channel, z, y, x). If there is one field too few for each group, its first member stays."""
    still = maps.shape[1] - len(field) // len(maps)
    moved = sample(maps[:, still:].flatten(0, 1), field).unflatten(0, (len(maps), -1))
    return torch.cat([maps[:, :still], moved], 1) if still else moved


class LabelLoss(nn.Module):
    """A loss on the anatomy of a group. Labels reach only the loss, never the network."""

    def describe(self, image: Tensor, shares: Tensor) -> Tensor:
        """The channels to be warped, from a subject's image and its one-hot labels. It is done once for each."""
        return shares

    def forward(self, anatomy: Tensor, field: Tensor, counts: Tensor) -> Tensor:
        """`anatomy` holds each member's description, and `counts` (batch, 1, z, y, x) is 1 where a voxel counts."""
        raise NotImplementedError

    def if_aligned(self, anatomy: Tensor, field: Tensor, counts: Tensor) -> Tensor:
        """The loss if every member were a copy of the first. Counted from there, the log shows what is left to gain."""
        return counts.new_zeros(())
