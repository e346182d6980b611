"""The one rule by which every command reads an image at new positions, fills the outside, and carries NaN."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import unknown
from rankreg.geometry.grid import Grid
from rankreg.geometry.intensity import background_of
from rankreg.ops.sampling import positions, sample

INTERPOLATIONS = ("nearest", "linear", "cubic", "sinc")


class Lookup(NamedTuple):
    """Where each voxel of a result lies in a source, in the terms of `ops.sampling.sample`."""

    field: Tensor | None
    matrix: Tensor | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, target: Grid, locate: Callable[[np.ndarray], np.ndarray]) -> "Lookup":
        """From a function that takes indices (n, 3) of the target to indices of the source."""
        field = np.empty((1, 3, *target.shape), np.float32)
        for planes, indices in target.slabs():
            field[0, :, planes] = (locate(indices) - indices).T.reshape(3, -1, *target.shape[1:])
        return cls(torch.from_numpy(field), None, target.shape)

    def classes(self, classes: Tensor) -> Tensor:
        """A label map's nearest voxels, and the background outside it."""
        nearest, inside = self._sample(classes.float(), nearest=True)
        return nearest.mul_(inside).to(torch.int16)

    def values(self, values: Tensor, interpolation: str = "linear", fill: float | None = None) -> Tensor:
        """An image's values, with `fill` or else its own background outside it.

        A voxel is NaN, or infinite, where the nearest one was. Elsewhere such values take no part, so they neither
        spread nor pull their neighbours towards any number.
        """
        if interpolation not in INTERPOLATIONS:
            raise unknown("interpolation", interpolation, INTERPOLATIONS)
        fill = background_of(values) if fill is None else fill
        if math.isfinite(values.sum()) and interpolation in ("nearest", "linear"):
            result, inside = self._sample(values, nearest=interpolation == "nearest")
            return torch.where(inside > 0, result, fill)
        finite = values.isfinite()
        kinds = values.isnan() + 2.0 * values.isposinf() + 3.0 * values.isneginf()
        nearest_kinds, inside = self._sample(kinds, nearest=True)
        result = self._of_finite(values, finite, interpolation)
        for kind, value in enumerate((math.nan, math.inf, -math.inf), 1):
            result.masked_fill_(nearest_kinds == kind, value)
        return torch.where(inside > 0, result, fill)

    def reaches(self, source_shape: tuple[int, ...]) -> bool:
        """Whether any voxel of the result lies within the source."""
        return bool(self._sample(torch.zeros(source_shape), nearest=True)[1].any())

    def _of_finite(self, values: Tensor, finite: Tensor, interpolation: str) -> Tensor:
        if interpolation in ("cubic", "sinc"):
            from rankreg.geometry.wide_kernels import interpolated

            where = positions(*self, values)[0].cpu().numpy()
            return torch.from_numpy(interpolated(values.cpu().numpy(), where, interpolation)).to(values.device)
        both = torch.stack([torch.where(finite, values, 0), finite.to(values.dtype)])
        total, share = sample(both[None], *self, nearest=interpolation == "nearest")[0]
        return total / share

    def _sample(self, values: Tensor, nearest: bool) -> Tensor:
        return sample(values[None, None], *self, nearest=nearest, coverage=True)[0]
