"""What each stage of the network is shown about the pair as it is aligned so far."""

import torch
from torch import Tensor

from rankreg.networks.unet import folded
from rankreg.ops import filters
from rankreg.ops.correlation import LocalCorrelation
from rankreg.ops.descent import force
from rankreg.ops.fields import resize_field
from rankreg.ops.sampling import sample


def evidence_channels(planar: bool) -> int:
    return 8 + (8 if planar else 16)


class Evidence:
    """Both images, and the force that the solver would follow, on a grid of nodes `2 · scale` voxels apart.

    Convolutions at full resolution would cost eight times as much. So each node holds its voxels as channels. The force
    spares the network from learning to match before it can learn anatomy.
    """

    def __init__(self, pair: Tensor, scale: int, planar: bool, signed: bool) -> None:
        self.weights = (1, 1) if signed else (0, 2)
        shape = tuple(pair.shape[2:])
        self.nodes = tuple(-(-side // (2 * scale)) for side in shape)
        self.block = (1 if planar else 2, 2, 2)
        self.shape = tuple(nodes * block for nodes, block in zip(self.nodes, self.block, strict=True))
        pair = pair if self.shape == shape else filters.resize(shape, self.shape)(pair)
        fixed, self.moving = (image.contiguous() for image in pair.split(1, 1))
        self.correlation = LocalCorrelation(fixed, filters.box(self.shape, 2), 1e-3)
        self.fixed = self._folded(fixed)

    @torch.no_grad()
    def __call__(self, field: Tensor) -> Tensor:
        warped = sample(self.moving, resize_field(field, self.shape), coverage=True)
        image = warped[:, :1].contiguous()
        to_nodes = filters.resize(self.shape, self.nodes)
        near = to_nodes(force([self.correlation.ascent(image, *self.weights)], warped))
        wide = filters.gaussian(self.nodes, (1.5, 1.5, 1.5))(near)
        parts = [self.fixed, self._folded(image), 3 * near, 8 * wide, to_nodes(warped)]
        return torch.cat(parts, 1).contiguous(memory_format=torch.channels_last_3d)

    def _folded(self, image: Tensor) -> Tensor:
        return folded(3 * image - 1.5, self.block)
