"""The subjects of a data folder: how they split, and the grid that a network needs for them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform
from rankreg.io.folders import list_cases
from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan
from rankreg.training.options import flag, number
from rankreg.training.phantoms import phantom

_PHANTOMS = 64
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 20
_FEWEST_TO_SPLIT = 6


class Cohort:
    """Scans from `dataset_dir`, or generated phantoms if it is None. Labels are optional.

    Args:
        transform: what is done once to each subject as it is read, such as cropping.
        max_voxels: the largest grid for the network. Larger scans are trained on at a coarser spacing.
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
        spacing_mm: float | None = None,
    ) -> None:
        self._shape, self._spacing_mm = shape, spacing_mm
        self.folder, self.transform, self.slices = dataset_dir, transform, flag("slices", slices)
        self.max_voxels = number("max_voxels", max_voxels, whole=True)
        self.files = {} if dataset_dir is None else list_cases(dataset_dir)
        self.names = list(self.files) or [f"phantom_{index:02d}" for index in range(_PHANTOMS)]
        # The last names are held out together: neighbours by name are often scans of one person.
        held_out = min(max(round(_HELD_OUT_SHARE * len(self.names)), 2), _MOST_HELD_OUT)
        self.is_split = len(self.names) >= _FEWEST_TO_SPLIT
        self.training_names = self.names[:-held_out] if self.is_split else self.names
        self.validation_names = self.names[-held_out:] if self.is_split else self.names
        self._grids: list[Grid] = []
        self._labels: dict[str, LabelMap] = {}

    def beside(self, dataset_dir: Path | None) -> "Cohort":
        """Another folder, prepared in the same way; this cohort itself if there is none."""
        return self if dataset_dir is None else Cohort(dataset_dir, self.transform, self.max_voxels, self.slices)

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
            self._grids.append(_one_slice(scan.grid) if self.slices else scan.grid)
            if self._grids[-1].spans.all() != self._grids[0].spans.all():
                raise InputError(f"{subject['image'].name}: the folder mixes 2-D and 3-D images")
            images[name] = dataclasses.replace(subject["image"], **_reduced(scan, 4 * self.max_voxels, self.slices))
            if subject["label"] is not None:
                self._labels[name] = Transform.linear(images[name].grid, scan.grid).warp(subject["label"])
        return images

    @property
    def labels(self) -> dict[str, LabelMap]:
        """The label maps that there are, on the grids of `images`."""
        return self._labels if self.images else {}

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
    def spacing_mm(self) -> float:
        grid = self._typical
        zoom = max(grid.voxels / self.max_voxels, 1) ** (1 / grid.spans.sum())
        return self._spacing_mm or float(f"{grid.mean_of(grid.spacing_mm) * zoom:.4g}")

    @property
    def shape(self) -> list[int]:
        sides = self._typical.shape_at(self.spacing_mm)
        return self._shape or [side if side == 1 else max(4 * round(side / 4), 8) for side in sides]

    def summary(self) -> str:
        grid = f"{'×'.join(map(str, self.shape[::-1]))} voxels of {self.spacing_mm:g} mm"
        source = f"scans in {self.folder}" if self.folder else "generated phantoms, as no --dataset_dir was given"
        held_out = f"{len(self.validation_names)} others" if self.is_split else "the same ones, as they are few"
        labels = f"labels {self.label_ids}" if self.label_ids else "no labels, so by local correlation"
        return f"Training on {len(self.training_names)} {source}, at {grid}. Validating on {held_out}, with {labels}."


def _one_slice(grid: Grid) -> Grid:
    stack = grid.slices_first()
    return Grid((1, *stack.shape[1:]), stack.affine)


def _reduced(scan: Scan, most_voxels: int, slices: bool) -> dict[str, Any]:
    grid, shape = scan.grid, scan.grid.shape
    most_voxels *= shape[grid.slice_axis] if slices else 1
    spacing_mm = grid.spacing_mm[grid.spans].min()
    while math.prod(shape) > most_voxels:
        spacing_mm *= 1.1
        shape = tuple(np.minimum(grid.shape, grid.shape_at(spacing_mm)).tolist())
    values = scan.values if shape == grid.shape else filters.resize(grid.shape, shape)(scan.values)
    return {"values": values[0, 0], "grid": grid.resized(shape)}
