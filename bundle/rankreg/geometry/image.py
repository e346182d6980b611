"""Images and label maps. The type picks the interpolation."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.geometry.grid import Box, Grid
from rankreg.io.files import FilePath, has_suffix, name_of, read_volume, write_dicom_segmentation, write_volume
from rankreg.io.volume import Volume

MAX_LABELS = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class Image:
    """Intensities in their own units, as a float32 tensor of (z, y, x). Missing voxels are NaN or infinite."""

    values: Tensor
    grid: Grid
    name: str = "image"
    notes: tuple[str, ...] = ()

    @classmethod
    def read(cls, source: Any, role: str = "image") -> "Image":
        """From a path, or a nibabel, SimpleITK or MONAI image. `role` names it in messages if it has no path."""
        if isinstance(source, cls):
            return source
        return cls.of(read_volume(source, role), name_of(source, role))

    @classmethod
    def of(cls, volume: Volume, name: str) -> "Image":
        values = torch.from_numpy(np.require(volume.array[0], np.float32, ["C", "W"]))
        return cls(values, Grid.of(volume), name, volume.notes)

    def save(self, path: FilePath) -> None:
        write_volume(path, self.grid.volume(self.values.cpu().numpy()[None]))


@dataclasses.dataclass(frozen=True, eq=False)
class LabelMap:
    """Each voxel's place in `ids`, the sorted labels. Ids of any size stay exact, as only places are resampled.

    Label 0, the background, is always among the ids, in place 0.
    """

    classes: Tensor
    ids: np.ndarray
    grid: Grid
    name: str = "labels"
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)  # of the structures, by id, where known

    @classmethod
    def read(cls, source: Any, role: str = "labels") -> "LabelMap":
        if isinstance(source, cls):
            return source
        return cls.of(read_volume(source, role), name_of(source, role))

    @classmethod
    def of(cls, volume: Volume, name: str) -> "LabelMap":
        return dataclasses.replace(cls.from_array(volume.array[0], Grid.of(volume), name), names=volume.names)

    @classmethod
    def from_array(cls, labels: np.ndarray, grid: Grid, name: str = "labels") -> "LabelMap":
        flat = labels.reshape(-1)
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))  # runs are far fewer than voxels
        found = flat[starts]
        if found.dtype.kind == "f":
            if not np.isfinite(found).all() or np.abs(found - found.round()).max() > 1e-3:
                raise InputError(f"{name}: holds values that are not whole numbers; is it an intensity image?")
            found = found.round()
        ids = np.union1d(found.astype(np.int64), [0])
        label_to_label = np.count_nonzero((found[1:] != 0) & (found[:-1] != 0))
        speckled = len(ids) > 32 and label_to_label > 0.6 * np.count_nonzero(flat)
        if ids[0] < 0 or len(ids) > MAX_LABELS or speckled:
            raise InputError(f"{name}: its {len(ids)} values from {ids[0]} to {ids[-1]} look like an intensity image")
        classes = np.repeat(np.searchsorted(ids, found).astype(np.int16), np.diff(starts, append=flat.size))
        return cls(torch.from_numpy(classes.reshape(labels.shape)), ids, grid, name)

    @property
    def array(self) -> np.ndarray:
        """The labels, in the smallest unsigned type that holds them."""
        return self.ids.astype(np.min_scalar_type(self.ids[-1]))[self.classes.cpu().numpy()]

    def one_hot(self, ids: np.ndarray, box: Box = ()) -> Tensor:
        """A channel for each of `ids`, as (1, id, z, y, x). Ids that this map lacks give empty channels."""
        places = np.where(np.isin(ids, self.ids), np.searchsorted(self.ids, ids), -1)
        return (self.classes[box] == torch.from_numpy(places).to(self.classes).view(-1, 1, 1, 1))[None].float()

    def save(self, path: FilePath, series: FilePath | None = None) -> None:
        """Write an image file, a 3D Slicer `.seg.nrrd`, or a DICOM SEG (`.dcm`) of the `series` that it lies on."""
        names = {label: self.names.get(label, f"Label {label}") for label in self.ids[1:].tolist()}
        volume = dataclasses.replace(self.grid.volume(self.array[None]), names=names)
        if not has_suffix(path, (".dcm",)):
            write_volume(path, volume)
        elif series is not None and Image.read(series).grid.matches(self.grid):
            write_dicom_segmentation(path, volume, series)
        else:
            raise InputError(f"{path}: a DICOM SEG needs the DICOM series on whose grid the labels lie")
