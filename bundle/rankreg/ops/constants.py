"""Small tensors that every call needs. Each is copied to a device once, as a copy makes a GPU's caller wait."""

import functools
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from rankreg.ops.dispatch import is_recording


class Constant:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._placed: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def like(self, tensor: Tensor) -> Tensor:
        """The values on that tensor's device, and of its type."""
        if is_recording():  # an export's stand-in must not be kept
            return tensor.new_tensor(self.array)
        if (placed := self._placed.get(kind := (tensor.device, tensor.dtype))) is None:
            with torch.inference_mode(False):  # or later training could not use it
                placed = self._placed[kind] = torch.from_numpy(self.array).to(*kind)
        return placed


def per_axis(values: Iterable[float], like: Tensor) -> Tensor:
    """A number for each of z, y and x, shaped to scale the components of a field."""
    return _per_axis(*map(float, values)).like(like)


def voxel_indices(shape: Iterable[int], like: Tensor) -> Tensor:
    """Each voxel's own index, as (1, 3, z, y, x)."""
    z, y, x = (_ramp(axis, int(size)).like(like) for axis, size in enumerate(shape))
    return z + (y + x)


@functools.lru_cache(maxsize=512)
def _per_axis(*values: float) -> Constant:
    return Constant(np.reshape(values, (3, 1, 1, 1)))


@functools.lru_cache(maxsize=512)
def _ramp(axis: int, size: int) -> Constant:
    """The indices along one axis, in that axis's component."""
    ramp = np.eye(3)[axis, :, None] * np.arange(size)
    return Constant(ramp.reshape(1, 3, *(size if other == axis else 1 for other in range(3))))
