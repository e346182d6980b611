"""How `apply` brings voxels onto a new grid: the options, their checks, and each kind of image."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rankreg.errors import InputError, is_number, unknown
from rankreg.geometry.chain import Chain
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.intensity import rim_of
from rankreg.geometry.joining import lookup_through
from rankreg.geometry.resampling import INTERPOLATIONS, Lookup
from rankreg.geometry.stack import Stack
from rankreg.io.volume import FLIP_LPS, check_size

DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")


@dataclasses.dataclass(frozen=True)
class Resampling:
    labels: bool
    interpolation: str | None
    fill: float | None
    dtype: np.dtype | None

    @classmethod
    def of(cls, labels: bool, interpolation: str | None, fill: Any, dtype: Any) -> "Resampling":
        if interpolation not in (None, *INTERPOLATIONS):
            raise unknown("interpolation", interpolation, INTERPOLATIONS)
        if fill is not None and not is_number(fill):
            raise InputError(f"fill must be a number, not {fill!r}")
        type_name = dtype if dtype is None or isinstance(dtype, str) else np.dtype(dtype).name
        if type_name not in (None, *DTYPES):
            raise unknown("dtype", type_name, DTYPES)
        return cls(labels, interpolation, fill, None if type_name is None else np.dtype(type_name))

    def __call__(self, moving: Any, chain: Chain, grid: Grid) -> Any:
        frames = moving.frames if isinstance(moving, Stack) else [moving]
        if isinstance(moving, Stack) and moving.kind == "series":
            check_size(grid.shape[::-1], f"{moving.name}, on the result's grid", len(frames))
        lookup = lookup_through(chain, moving.grid, grid)
        if not lookup.reaches(moving.grid.shape):
            raise _outside(moving.name)
        kind = moving.kind if isinstance(moving, Stack) else "scalar"
        moved: list[Any] = []
        for frame in frames:
            own = lookup if frame.grid.matches(moving.grid) else lookup_through(chain, frame.grid, grid)
            is_labels = self.labels or isinstance(frame, LabelMap)
            moved.append(self._labels(frame, own, grid) if is_labels else self._image(frame, own, grid, kind))
        if isinstance(frames[0], LabelMap) and _holds_labels(frames) and not _holds_labels(moved):
            raise _outside(moving.name)
        if not isinstance(moving, Stack):
            return moved[0]
        return moving.with_frames(_turned(moved, chain) if kind == "vectors" else moved)

    def _labels(self, labels: Image | LabelMap, lookup: Lookup, grid: Grid) -> LabelMap:
        if isinstance(labels, Image):
            labels = LabelMap.from_array(labels.values.numpy(), labels.grid, labels.name)
        if self.interpolation not in (None, "nearest") or self.fill not in (None, 0):
            raise InputError(f"{labels.name}: a label map takes the nearest label, and 0 outside it")
        if self.dtype is not None and (labels.ids.astype(self.dtype) != labels.ids).any():
            raise InputError(f"{labels.name}: its label {labels.ids[-1]} does not fit {self.dtype}")
        return dataclasses.replace(labels, classes=lookup.classes(labels.classes), grid=grid, dtype=self.dtype)

    def _image(self, image: Image, lookup: Lookup, grid: Grid, kind: str) -> Image:
        fill, dtype = self.fill, self.dtype or image.dtype
        if fill is None and kind == "colour":  # that of the slide
            fill = float(np.median(rim_of(image.values.numpy())))
        if fill is None and kind == "vectors" and math.isfinite(image.values.sum()):
            fill = 0.0
        values = lookup.values(image.values, self.interpolation or "linear", fill)
        if dtype is not None and dtype.kind != "f":
            _check_fits(image, values, fill, dtype)
        return Image(values, grid, image.name, image.notes, dtype)


def _outside(name: str) -> InputError:
    return InputError(f"{name}: lies wholly outside the result; check the transform and its direction")


def _holds_labels(maps: Sequence[LabelMap]) -> bool:
    return any(labels.classes.any() for labels in maps)


def _check_fits(image: Image, result: torch.Tensor, fill: float | None, dtype: np.dtype) -> None:
    """A sharp kernel's overshoot may be cut off, but not the image's own values."""
    if not result.isfinite().all():
        raise InputError(f"{image.name}: the result holds NaN, which {dtype} cannot; save it as float32")
    finite = image.values[image.values.isfinite()]
    ends = [float(finite.min()), float(finite.max()), fill or 0]
    if round(min(ends)) < np.iinfo(dtype).min or round(max(ends)) > np.iinfo(dtype).max:
        raise InputError(f"{image.name}: values from {min(ends):g} to {max(ends):g} do not fit {dtype}")


def _turned(components: list[Image], chain: Chain) -> list[Image]:
    """Vectors in LPS, turned as the tissue about them is. They keep their lengths."""
    grid, count = components[0].grid, len(components)
    vectors = np.zeros((3, *grid.shape), np.float32)
    vectors[:count] = [each.values.numpy() for each in components]
    signs, step_mm = FLIP_LPS.diagonal()[:3], 0.05 * grid.spacing_mm.min()
    for planes, indices in grid.slabs():
        points, old = grid.points_at(indices), vectors[:, planes].reshape(3, -1).T * signs
        x, y, z = (chain(points + step) - chain(points - step) for step in step_mm * np.eye(3))
        # The rows of the Jacobian's inverse, but for their common scale.
        rows = np.stack([np.cross(y, z), np.cross(z, x), np.cross(x, y)], 1)
        new = np.einsum("nab,nb->na", rows, old) * np.sign(np.einsum("na,na->n", rows[:, 0], x))[:, None]
        new *= (np.linalg.norm(old, axis=1) / np.maximum(np.linalg.norm(new, axis=1), 1e-300))[:, None]
        vectors[:, planes] = (new * signs).T.reshape(3, -1, *grid.shape[1:])
    return [dataclasses.replace(each, values=torch.from_numpy(vectors[n])) for n, each in enumerate(components)]
