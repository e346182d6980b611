"""The affine stage, after the GlobalNet of Hu et al. (Med Image Anal 49, 2018)."""

from torch import Tensor, nn
from torch.nn import functional

from rankreg.networks.blocks import conv_block, mixed_precision, zeroed
from rankreg.networks.evidence import evidence_channels
from rankreg.ops.constants import per_axis, voxel_indices


class GlobalNet(nn.Module):
    """An encoder and twelve parameters, returned as an affine field on the grid of its input, in that grid's voxels.

    Each parameter is a movement at the edge of the grid about its centre, so one learning rate suits all. Features
    are pooled with their first moments, which keeps where they were and suits any size.
    """

    def __init__(self, width: int, planar: bool) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            conv_block(evidence_channels(planar), width, planar),
            conv_block(width, 2 * width, planar, stride=2),
            conv_block(2 * width, 2 * width, planar),
        )
        self.head = zeroed(nn.Linear(4 * 2 * width, 12))

    def forward(self, evidence: Tensor) -> Tensor:
        with mixed_precision(evidence, self.training):
            features = self.encoder(evidence)
        features = features.float()
        moments = features.flatten(2) @ _coordinates(features).T / features[0, 0].numel()
        parameters = 0.3 * self.head(moments.flatten(1)).view(-1, 3, 4)
        return (parameters @ _coordinates(evidence)).unflatten(2, evidence.shape[2:])


def _coordinates(volume: Tensor) -> Tensor:
    """(z, y, x, 1) of each voxel, from −1 to 1 across the grid, as (4, voxels)."""
    sides = volume.shape[2:]
    places = (2 * voxel_indices(sides, volume)[0] + 1) / per_axis(sides, volume) - 1
    return functional.pad(places.flatten(1), (0, 0, 0, 1), value=1)
