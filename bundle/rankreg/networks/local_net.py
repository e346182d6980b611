"""The dense stage, after the LocalNet of Hu et al. (Med Image Anal 49, 2018)."""

import itertools

from torch import Tensor, nn
from torch.nn import functional

from rankreg.networks.blocks import Conv, conv_block, mixed_precision, zeroed
from rankreg.networks.evidence import evidence_channels
from rankreg.ops import filters
from rankreg.ops.fields import group_mean


class LocalNet(nn.Module):
    """An encoder-decoder with added skips, and a head at each resolution. Their sum is a field on the input's grid."""

    def __init__(self, width: int, planar: bool, grouped: bool, depth: int = 2) -> None:
        super().__init__()
        widths = [width * (level + 1) for level in range(depth + 1)]
        steps = list(itertools.pairwise(widths))
        self.stem = conv_block(evidence_channels(planar), width, planar)
        self.down = nn.ModuleList(
            nn.Sequential(conv_block(fine, coarse, planar, stride=2), conv_block(coarse, coarse, planar))
            for fine, coarse in steps
        )
        self.narrow = nn.ModuleList(Conv(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.up = nn.ModuleList(conv_block(fine, fine, planar) for fine, _ in reversed(steps))
        self.heads = nn.ModuleList(zeroed(Conv(channels, 3, 1)) for channels in reversed(widths))
        self.shared = zeroed(Conv(widths[-1], widths[-1], 1)) if grouped else None

    def forward(self, evidence: Tensor, members: int) -> Tensor:
        """The batch is made of groups of `members`."""
        with mixed_precision(evidence, self.training):
            skips = [self.stem(evidence)]
            for down in self.down:
                skips.append(down(skips[-1]))
            decoded = [skips.pop()]
            if self.shared is not None:
                decoded[0] = decoded[0] + self.shared(group_mean(decoded[0], members))
            for narrow, up, skip in zip(self.narrow, self.up, reversed(skips), strict=True):
                decoded.append(up(skip + functional.interpolate(narrow(decoded[-1]), skip.shape[2:])))
        field, *finer = (head(features.float()) for head, features in zip(self.heads, decoded, strict=True))
        for part in finer:
            field = filters.resize(tuple(field.shape[2:]), tuple(part.shape[2:]))(field) + part
        return 0.3 * filters.gaussian(tuple(field.shape[2:]), (0.6, 0.6, 0.6))(field)
