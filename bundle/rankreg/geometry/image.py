"""Images and label maps. The type picks the interpolation."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rankreg.errors import InputError
from rankreg.geometry.grid import Box, Grid
from rankreg.geometry.rectify import rectified
from rankreg.io.files import read_volume, write_volume
from rankreg.io.label_values import MAX_LABELS
from rankreg.io.paths import FilePath, has_suffix, name_of
from rankreg.io.volume import Volume

_LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)  # of red, green and blue, as in ITK


@dataclasses.dataclass(frozen=True, eq=False)
class Image:
    """Intensities in their own units, as a float32 tensor of (z, y, x). Missing voxels are NaN or infinite."""

    values: Tensor
    grid: Grid
    name: str = "image"
    notes: tuple[str, ...] = ()
    dtype: np.dtype | None = None  # what it is saved as, if not float32
    was_colour: bool = False  # these are the luminances of a colour picture

    @classmethod
    def read(cls, source: Any, role: str = "image") -> "Image":
        """From a path, or a nibabel, SimpleITK or MONAI image. `role` names it in messages if it has no path.

        A colour image gives its luminance.
        """
        if isinstance(source, cls):
            return source
        return cls.of(read_volume(source, role), name_of(source, role))

    @classmethod
    def of(cls, volume: Volume, name: str) -> "Image":
        array = np.einsum("c,czyx->zyx", _LUMINANCE, volume.array[:3]) if volume.kind == "colour" else volume.array[0]
        values = torch.from_numpy(np.require(array, np.float32, ["C", "W"]))
        if volume.is_rectangular:
            return cls(values, Grid.of(volume), name, volume.notes, was_colour=volume.kind == "colour")
        grid, lookup, note = rectified(volume, name)
        return cls(lookup.values(values), grid, name, (*volume.notes, note))

    @property
    def array(self) -> np.ndarray:
        """The values as they are saved: rounded, and kept within its range, if `dtype` holds whole numbers."""
        array = self.values.cpu().numpy()
        if self.dtype is None or self.dtype.kind == "f":
            return array.astype(self.dtype or np.float32, copy=False)
        limits = np.iinfo(self.dtype)
        return array.round().astype(np.float64).clip(limits.min, limits.max).astype(self.dtype)

    def save(self, path: FilePath) -> None:
        """Write it in the format that the path's suffix names."""
        write_volume(path, self.grid.volume(self.array[None]))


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
    dtype: np.dtype | None = None  # what it is saved as, if not the smallest type that holds it

    @classmethod
    def read(cls, source: Any, role: str = "labels") -> "LabelMap":
        """From a path, or a nibabel, SimpleITK or MONAI image."""
        if isinstance(source, cls):
            return source
        return cls.of(read_volume(source, role), name_of(source, role))

    @classmethod
    def of(cls, volume: Volume, name: str) -> "LabelMap":
        if volume.kind == "colour" and (volume.array[:3] != volume.array[0]).any():
            raise InputError(f"{name}: holds colours, where label ids are needed")
        labels = dataclasses.replace(cls.from_array(volume.array[0], Grid.of(volume), name), names=volume.names)
        if volume.is_rectangular:
            return labels
        grid, lookup, _ = rectified(volume, name)
        return dataclasses.replace(labels, classes=lookup.classes(labels.classes), grid=grid)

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
        return self.ids.astype(self.dtype or np.min_scalar_type(self.ids[-1]))[self.classes.cpu().numpy()]

    def one_hot(self, ids: np.ndarray, box: Box = ()) -> Tensor:
        """A channel for each of `ids`, as (1, id, z, y, x). Ids that this map lacks give empty channels."""
        places = np.where(np.isin(ids, self.ids), np.searchsorted(self.ids, ids), -1)
        return (self.classes[box] == torch.from_numpy(places).to(self.classes).view(-1, 1, 1, 1))[None].float()

    def save(self, path: FilePath, series: FilePath | None = None) -> None:
        """Write an image file, a 3D Slicer `.seg.nrrd`, or a DICOM SEG (`.dcm`) of the `series` that it lies on."""
        names = {label: self.names.get(label, f"Label {label}") for label in self.ids[1:].tolist()}
        volume = self.grid.volume(self.array[None], names=names)
        if not has_suffix(path, (".dcm",)):
            write_volume(path, volume)
            return
        from rankreg.io.dicom.seg_writer import write_segmentation

        scan = None if series is None else read_volume(series)
        if scan is not None and not scan.is_rectangular:
            raise InputError(f"{series}: its slices are tilted or uneven, so a DICOM SEG cannot lie on them")
        if series is None or scan is None or not Grid.of(scan).matches(self.grid):
            raise InputError(f"{path}: a DICOM SEG needs the DICOM series on whose grid the labels lie")
        write_segmentation(path, volume, series)
