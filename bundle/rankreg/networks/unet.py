"""A small U-Net for voxels of any shape, which works on blocks of voxels."""

import itertools
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from rankreg.networks.blocks import Conv, mixed_precision

_SLOPE = 0.1
_KEEP = 0.7  # of a residual sum, so that features keep their size without normalisation


def block_for(spacing: np.ndarray) -> tuple[int, ...]:
    """The voxels that merge into the next level's. Thick slices stay apart until the other axes have caught up."""
    return tuple(2 if side < 1.9 * spacing.min() else 1 for side in spacing)


def folded(volume: Tensor, block: Sequence[int]) -> Tensor:
    """Each block's voxels as channels. Convolutions on the voxels themselves would cost several times as much."""
    padding = [end for side, size in zip(volume.shape[:1:-1], block[::-1], strict=True) for end in (0, -side % size)]
    volume = functional.pad(volume, padding, "replicate")
    sides = [part for side, size in zip(volume.shape[2:], block, strict=True) for part in (side // size, size)]
    return volume.view(len(volume), -1, *sides).permute(0, 1, 3, 5, 7, 2, 4, 6).flatten(1, 4)


def unfolded(blocks: Tensor, block: Sequence[int], shape: Sequence[int]) -> Tensor:
    """Undoes `folded`, for a volume of that shape."""
    volume = blocks.unflatten(1, (-1, *block)).permute(0, 1, 5, 2, 6, 3, 7, 4)
    volume = volume.flatten(6, 7).flatten(4, 5).flatten(2, 3)
    return volume[:, :, : shape[0], : shape[1], : shape[2]].contiguous()


class UNet(nn.Module):
    """Residual blocks, added skips, and an output that starts at zero. Any size works.

    Args:
        spacing: the sides of the input's voxels, in any unit.
        widths: the channels of each level, finest first.
    """

    def __init__(self, spacing: np.ndarray, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList([_level(inputs, widths[0], spacing, (1, 1, 1))])
        self.narrow, self.up = nn.ModuleList(), nn.ModuleList()
        for fine, coarse in itertools.pairwise(widths):
            self.down.append(_level(fine, coarse, spacing, block_for(spacing)))
            self.narrow.append(_conv(coarse, fine, (1, 1, 1)))
            self.up.append(_Residual(fine, spacing))
            spacing = spacing * block_for(spacing)
        self.head = _conv(widths[0], outputs, (1, 1, 1))
        nn.init.zeros_(self.head.weight)

    def forward(self, features: Tensor) -> Tensor:
        with mixed_precision(features, self.training):
            skips = []
            for down in self.down:
                features = down(features)
                skips.append(features)
            for narrow, up, skip in reversed(list(zip(self.narrow, self.up, skips, strict=False))):
                features = up(skip + functional.interpolate(narrow(features), skip.shape[2:]))
            return self.head(features).float()


class _Residual(nn.Module):
    def __init__(self, width: int, spacing: np.ndarray) -> None:
        super().__init__()
        self.conv = _conv(width, width, _kernel_for(spacing))

    def forward(self, features: Tensor) -> Tensor:
        return (features + functional.leaky_relu(self.conv(features), _SLOPE, inplace=True)) * _KEEP


def _level(inputs: int, width: int, spacing: np.ndarray, stride: tuple[int, ...]) -> nn.Sequential:
    entry = _conv(inputs, width, _kernel_for(spacing), stride)
    return nn.Sequential(entry, nn.LeakyReLU(_SLOPE, inplace=True), _Residual(width, spacing * stride))


def _kernel_for(spacing: np.ndarray) -> tuple[int, ...]:
    return tuple(3 if side < 2.5 * spacing.min() else 1 for side in spacing)


def _conv(inputs: int, outputs: int, kernel: tuple[int, ...], stride: tuple[int, ...] = (1, 1, 1)) -> Conv:
    conv = Conv(inputs, outputs, kernel, stride)
    nn.init.kaiming_normal_(conv.weight, _SLOPE)
    conv.bias.data.zero_()  # type: ignore[union-attr]
    return conv
