"""MONAI dictionary transforms for one subject: {"image": Image, "label": LabelMap or None, "seed": int}.

Random transforms draw from the subject's own seed. So a sample is the same in any order, worker or resumed run.
"""

import dataclasses
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from torch import Tensor

from rankreg.errors import InputError, unknown
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform, translation
from rankreg.ops import filters
from rankreg.preprocessing.normalisation import normalised
from rankreg.preprocessing.scan import Scan
from rankreg.registration.stages.network import grid_about, resampled
from rankreg.training.options import number

Subject = Mapping[Hashable, Any]
NOISES = ("none", "gaussian", "rician")


def generator_for(subject: Subject, purpose: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(f"{subject['seed']} {purpose}".encode()))


class Normalised(MapTransform):
    """Scale the 0.5–99.5 percentiles to [0, 1] and clip, as registration does."""

    def __call__(self, data: Subject) -> dict[Hashable, Any]:
        return {
            **data,
            **{key: dataclasses.replace(data[key], values=normalised(data[key].values)) for key in self.keys},
        }


class Noise:
    """Add N(0, σ²) to an image in [0, 1], or take √((I + n₁)² + n₂²) for Rician noise."""

    def __init__(self, kind: str | None, sigma: float) -> None:
        self.kind, self.sigma = str(kind).lower(), number("noise_sigma", sigma, zero=True)
        if self.kind not in NOISES:
            raise unknown("noise", kind, NOISES)

    def __call__(self, values: Tensor, generator: torch.Generator) -> Tensor:
        if self.kind != "none":
            values = values + self.sigma * torch.randn(values.shape, generator=generator)
        if self.kind == "rician":
            values = torch.hypot(values, self.sigma * torch.randn(values.shape, generator=generator))
        return values


class AddNoised(MapTransform):
    """Add `Noise`. Each image gets its own."""

    def __init__(self, keys: KeysCollection, noise: str | None = "gaussian", sigma: float = 0.1) -> None:
        super().__init__(keys)
        self.add = Noise(noise, sigma)
        self.noise = self.add.kind

    def __call__(self, data: Subject) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.keys:
            result[key] = dataclasses.replace(
                data[key], values=self.add(data[key].values, generator_for(data, f"noise {key}"))
            )
        return result


class VaryContrastd(MapTransform):
    """A random gamma and a random bias field, for an image in [0, 1]. `jitter` sets the size of both."""

    def __init__(self, keys: KeysCollection, jitter: float) -> None:
        super().__init__(keys)
        self.jitter = number("jitter", jitter, zero=True)

    def __call__(self, data: Subject) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.keys:
            values, generator = data[key].values, generator_for(data, f"contrast {key}")
            gamma, gain = self.jitter * torch.randn(2, generator=generator)
            knots = (1.5 * (gain + self.jitter * torch.randn(1, 1, 3, 3, 3, generator=generator))).exp()
            bias = filters.resize((3, 3, 3), tuple(values.shape))(knots)[0, 0]
            varied = (values.clamp_min(1e-4).log() * (3 * gamma).exp()).exp() * bias
            result[key] = dataclasses.replace(data[key], values=varied)
        return result


class KeepCleand(MapTransform):
    """Keep the image as "clean", so that losses and scores can see it without the noise that follows."""

    def __call__(self, data: Subject) -> dict[Hashable, Any]:
        return {**data, "clean": data[self.keys[0]]}


class CropToLabeld(MapTransform):
    """Cut a box about one labelled organ, such as a kidney, and keep that label alone.

    With "all", the box is about all labels, and all are kept. With None, nothing is cut.

    The box has one size for all subjects, (right, anterior, superior) in mm, so it reveals nothing of the organ's
    size. It is centred on the label's median, which stray voxels do not move.
    """

    def __init__(
        self, keys: KeysCollection, label: int | str | None, size_mm: Sequence[float], label_key: str = "label"
    ) -> None:
        super().__init__(keys)
        if not isinstance(size_mm, list | tuple) or len(size_mm) != 3:
            raise InputError(f"crop_size_mm must be three lengths, such as [120,120,185], not {size_mm!r}")
        self.label, self.label_key = label, label_key
        self.size_mm = np.array([number("crop_size_mm", side) for side in size_mm], float)

    def __call__(self, data: Subject) -> dict[Hashable, Any]:
        if self.label is None:
            return dict(data)
        labels = data[self.label_key]
        if labels is None or not (len(labels.ids) > 1 if self.label == "all" else self.label in labels.ids.tolist()):
            raise InputError(f"{data[self.keys[0]].name}: has no label {self.label} to crop about")
        organ = labels.array > 0 if self.label == "all" else labels.array == self.label
        centre_mm = labels.grid.affine @ [*np.median(np.argwhere(organ), axis=0), 1]
        result = {**data, self.label_key: LabelMap.from_array(organ * labels.array, labels.grid, labels.name)}
        for key in self.keys:
            grid = result[key].grid
            sides = np.clip(np.round(self.size_mm @ abs(grid.direction) / grid.spacing_mm), 1, grid.shape).astype(int)
            corner = np.clip(np.round((grid.inverse @ centre_mm)[:3] - (sides - 1) / 2), 0, grid.shape - sides)
            box = grid.cropped(grid.box(corner, corner + sides - 1))
            result[key] = Transform.linear(box, grid).warp(result[key])
        return result


class ToNetworkGridd(MapTransform):
    """Normalise and resample as registration with a model does. The result is two channels: values and coverage.

    `jitter` is the standard deviation of a random affine map's entries, and of its shift as a share of the grid.
    A subject's "anatomy", if it has one, is resampled too. A 2-D grid lies on the slice of a volume that is nearest to
    the subject's "height_mm" above the centre.
    """

    def __init__(self, keys: KeysCollection, shape: Sequence[int], spacing_mm: float, jitter: float = 0.0) -> None:
        super().__init__(keys)
        self.shape, self.spacing_mm, self.jitter = tuple(shape), spacing_mm, number("jitter", jitter, zero=True)

    def __call__(self, data: Subject) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.keys:
            image: Image = data[key]
            scan = Scan.of([image])
            grid = grid_about(scan.grid, self.shape, self.spacing_mm)
            slices = grid.shape[0]
            if slices > self.shape[0]:
                index = round(data["height_mm"] / grid.spacing_mm[0] + (slices - 1) / 2)
                grid = grid.cropped(grid.box([index, 0, 0], [index, *grid.shape[1:]]))
            change = self.jitter * torch.randn(3, 4, generator=generator_for(data, "jitter")).numpy()
            change[:, 3] *= np.divide(self.shape, 2)
            in_voxels = np.eye(4)
            in_voxels[:3] += change * np.outer(grid.spans, [*grid.spans, 1])
            centred = grid.affine @ translation(np.subtract(self.shape, 1) / 2)
            jittered = Transform.linear(grid, scan.grid, centred @ in_voxels @ np.linalg.inv(centred))
            result[key] = resampled(scan, grid, jittered.matrix)[0]
            if "anatomy" in data:
                maps, maps_grid = data["anatomy"]
                result["anatomy"] = jittered.resample(maps, maps_grid, grid)[0, :-1]
        return result
