"""The subjects of a data folder: how they split, and the grid that a network needs for them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid, is_thick
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform
from rankreg.io.digest import sha256
from rankreg.io.folders import list_cases
from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan
from rankreg.training.options import flag, number
from rankreg.training.phantoms import phantom
from rankreg.training.splits import held_out, subjects_of

_PHANTOMS = 64
_MOST_SCAN_VOXELS = 2**24  # a network reads a whole scan at once when it is used
_VALIDATED_VOXELS, _FEWEST_PAIRS, _MOST_PAIRS = 5e6, 4, 20


class Cohort:
    """Scans from `dataset_dir`, or generated phantoms if it is None. Labels are optional.

    Args:
        transform: what is done once to each subject as it is read, such as cropping.
        max_voxels: the largest grid for the network.
        patches: that grid is a patch at the scans' own spacing. Otherwise it holds a whole scan, at a coarser one.
        subjects: a table that tells whose each scan is.
        slices: the network is 2-D, and works on the slices of these volumes.
        shape, spacing_mm: the network's grid, if it is not to be derived from the scans.
    """

    def __init__(
        self,
        dataset_dir: Path | None,
        transform: Callable[[Any], Any],
        max_voxels: int = 150_000,
        slices: bool = False,
        shape: list[int] | None = None,
        spacing_mm: Any = None,
        patches: bool = False,
        subjects: Path | None = None,
    ) -> None:
        self._shape, self._spacing_mm = shape, spacing_mm
        self.folder, self.transform, self.slices = dataset_dir, transform, flag("slices", slices)
        self.patches, self.subjects = patches, subjects
        self.max_voxels = number("max_voxels", max_voxels, whole=True)
        self.files = {} if dataset_dir is None else list_cases(dataset_dir)
        self.names = list(self.files) or [f"phantom_{index:02d}" for index in range(_PHANTOMS)]
        others = held_out(subjects_of(self.names, subjects))
        self.is_split = bool(others)
        self.training_names = [name for name in self.names if name not in others]
        self.validation_names = others or self.names
        self._grids: list[Grid] = []
        self._labels: dict[str, LabelMap] = {}

    def beside(self, dataset_dir: Path | None) -> "Cohort":
        """Another folder, prepared in the same way; this cohort itself if there is none."""
        if dataset_dir is None:
            return self
        options: dict[str, Any] = {"patches": self.patches, "subjects": self.subjects}
        return Cohort(dataset_dir, self.transform, self.max_voxels, self.slices, **options)

    def digests(self, names: Sequence[str]) -> list[str]:
        """What tells these scans from others, under any name and in any folder."""
        return [str(sha256(self.files[name].image)) if self.folder else name for name in names]

    def subject(self, name: str) -> dict[str, Any]:
        """One subject, on its own grid."""
        labels: LabelMap | None
        if self.folder is None:
            image, labels = phantom(self.names.index(name))
        else:
            case = self.files[name]
            image, labels = (
                Image.read(case.image),
                LabelMap.of(case.read_labels(), str(case.labels)) if case.labels else None,
            )
        return self.transform({"name": name, "image": image, "label": labels})

    @functools.cached_property
    def images(self) -> dict[str, Image]:
        """Every scan, held in memory, and reduced if it is far larger than the network can use."""
        if len(self.names) < 2:
            raise InputError(f"{self.folder}: training needs at least two scans, and this folder holds one")
        images = {}
        for name in tqdm(self.names, "reading scans", leave=False, disable=None):
            subject = self.subject(name)
            scan = Scan.of([subject["image"]])
            self._grids.append(self._as_seen(scan.grid))
            if self._grids[-1].spans.all() != self._grids[0].spans.all():
                raise InputError(f"{subject['image'].name}: the folder mixes 2-D and 3-D images")
            most_voxels = _MOST_SCAN_VOXELS if self.patches else 4 * self.max_voxels
            images[name] = dataclasses.replace(subject["image"], **_reduced(scan, most_voxels, self.slices))
            if subject["label"] is not None:
                self._labels[name] = Transform.linear(images[name].grid, scan.grid).warp(subject["label"])
        return images

    @property
    def labels(self) -> dict[str, LabelMap]:
        """The label maps that there are, on the grids of `images`."""
        return self._labels if self.images else {}

    @property
    def labelled_names(self) -> list[str]:
        """Of the training scans."""
        return [name for name in self.training_names if name in self.labels]

    @property
    def usual_validation_pairs(self) -> int:
        """Fewer of large scans, so that validation takes a small part of a run."""
        return int(np.clip(_VALIDATED_VOXELS / self._typical.voxels, _FEWEST_PAIRS, _MOST_PAIRS))

    @property
    def label_ids(self) -> list[int]:
        return sorted({label for labels in self.labels.values() for label in labels.ids[1:].tolist()})

    @functools.cached_property
    def _typical(self) -> Grid:
        """A grid of the median spacing that holds three quarters of the scans along each axis."""
        grids = self._grids if self.images else []
        spacing = np.median([grid.spacing_mm for grid in grids], axis=0)
        sides = np.percentile([grid.extent_mm for grid in grids], 75, axis=0) / spacing
        return Grid.centred(np.where(grids[0].spans, np.round(sides), 1).astype(int), np.diag(spacing), np.zeros(3))

    @property
    def scan_spacing_mm(self) -> list[float]:
        return self._typical.spacing_mm.tolist()

    @property
    def spacing_mm(self) -> Any:
        """Of the network's grid: a patch's three sides, or the one side of a whole scan's cubes."""
        grid = self._typical
        zoom = max(grid.voxels / (_MOST_SCAN_VOXELS if self.patches else self.max_voxels), 1) ** (1 / grid.spans.sum())
        if self.patches:
            sides = np.where(grid.spans, grid.spacing_mm * zoom, grid.spacing_mm[1])
            return self._spacing_mm or [float(f"{side:.4g}") for side in sides]
        return self._spacing_mm or float(f"{grid.mean_of(grid.spacing_mm) * zoom:.4g}")

    @property
    def shape(self) -> list[int]:
        if self._shape:
            return self._shape
        sides = self._typical.shape_at(np.array(self.spacing_mm))
        if self.patches:
            return _patch_shape(sides, np.array(self.spacing_mm), self.max_voxels)
        return [side if side == 1 else max(4 * round(side / 4), 8) for side in sides]

    def summary(self) -> str:
        voxel = "×".join(f"{side:g}" for side in np.atleast_1d(self.spacing_mm)[::-1])
        sides = "×".join(map(str, self.shape[::-1]))
        grid = f"{'in patches of' if self.patches else 'at'} {sides} voxels of {voxel} mm"
        source = f"scans in {self.folder}" if self.folder else "generated phantoms, as no --dataset_dir was given"
        others = f"{len(self.validation_names)} others" if self.is_split else "the same ones, as they are few"
        labels = f"{len(self.label_ids)} labels" if self.label_ids else "no labels, so by local correlation"
        return f"Training on {len(self.training_names)} {source}, {grid}. Validating on {others}, with {labels}."

    def _as_seen(self, grid: Grid) -> Grid:
        """A scan's grid, with its axes as the network has them."""
        stack = grid.slices_first()
        if self.slices:
            return Grid((1, *stack.shape[1:]), stack.affine)
        return stack if self.patches and is_thick(grid.spacing_mm) else grid


def _patch_shape(scan: tuple[int, ...], spacing_mm: np.ndarray, most_voxels: int) -> list[int]:
    """The scan, with its longest side cut until it fits."""
    sides = np.array([side if side < 16 else 4 * round(side / 4) for side in scan])
    while sides.prod() > most_voxels and sides.max() >= 12:
        sides[np.argmax(sides * spacing_mm * (sides >= 12))] -= 4
    return sides.tolist()


def _reduced(scan: Scan, most_voxels: int, slices: bool) -> dict[str, Any]:
    grid, shape = scan.grid, scan.grid.shape
    most_voxels *= shape[grid.slice_axis] if slices else 1
    spacing_mm = grid.spacing_mm[grid.spans].min()
    while math.prod(shape) > most_voxels:
        spacing_mm *= 1.1
        shape = tuple(np.minimum(grid.shape, grid.shape_at(spacing_mm)).tolist())
    values = scan.values if shape == grid.shape else filters.resize(grid.shape, shape)(scan.values)
    return {"values": values[0, 0], "grid": grid.resized(shape)}
