"""Convolutions for volumes or single planes, and the precision that they run in."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rankreg.ops.dispatch import fused


class Conv(nn.Conv3d):
    """Keeps the size, or divides it by `stride`."""

    def __init__(self, inputs: int, outputs: int, kernel: Any, stride: Any = 1) -> None:
        """Both sizes are one number, or one for each of z, y and x."""
        super().__init__(inputs, outputs, kernel, stride)
        self.padding = tuple(size // 2 for size in self.kernel_size)

    def forward(self, volume: Tensor) -> Tensor:
        if self.kernel_size == self.stride == (1, 1, 1):  # a convolution would undo the gradient's channels-last order
            return functional.linear(volume.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)
        # For one small volume in float32, torch would choose kernels that are up to eight times slower.
        is_alone = len(volume) == 1 and fused(volume) and not torch.is_autocast_enabled("cpu")
        if is_alone and self.training:
            return self._by_halves(volume)
        if is_alone and torch.backends.mkldnn.is_available():  # this one has no quick gradient
            padding = [size // 2 for size in self.kernel_size]
            return torch.mkldnn_convolution(volume, self.weight, self.bias, padding, self.stride, self.dilation, 1)
        if volume.is_cpu and any(side < size for side, size in zip(volume.shape[2:], self.kernel_size, strict=True)):
            # In bfloat16, oneDNN gives wrong weight gradients for a volume that is thinner than the kernel.
            with torch.autocast("cpu", enabled=False):
                return super().forward(volume.to(self.weight.dtype))
        return super().forward(volume)

    def _by_halves(self, volume: Tensor) -> Tensor:
        """The same result from a batch of two: the upper and the lower rows, each with those that border it."""
        rows, stride, kernel = volume.shape[3], self.stride[1], self.kernel_size[1]
        output_rows = math.ceil(rows / stride)
        second = math.ceil(output_rows / 2) * stride  # the row at which the second half begins
        length = second - stride + kernel
        padded = functional.pad(volume, (0, 0, kernel // 2, second + length - rows - kernel // 2))
        halves = torch.cat([padded.narrow(3, 0, length), padded.narrow(3, second, length)])
        padding = self.kernel_size[0] // 2, 0, self.kernel_size[2] // 2
        upper, lower = functional.conv3d(halves, self.weight, self.bias, self.stride, padding).split(1)
        return torch.cat([upper, lower], 3).narrow(3, 0, output_rows)


def conv_block(inputs: int, outputs: int, planar: bool, stride: int = 1) -> nn.Sequential:
    """With `planar`, it looks within planes only."""
    conv = Conv(inputs, outputs, (1, 3, 3) if planar else 3, stride)
    nn.init.kaiming_normal_(conv.weight, 0.2)
    return nn.Sequential(conv, nn.LeakyReLU(0.2, inplace=True))


def zeroed(layer: nn.Module) -> nn.Module:
    """An output layer that starts at zero, so that an untrained network moves nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def mixed_precision(volume: Tensor, training: bool) -> torch.autocast:
    """bfloat16 for training, on hardware that has it. Fields and losses stay in float32, outside this context."""
    if volume.is_cuda:
        return torch.autocast("cuda", torch.bfloat16, enabled=training and torch.cuda.is_bf16_supported(False))
    return torch.autocast("cpu", torch.bfloat16, enabled=training and torch.cpu._is_avx512_bf16_supported())
