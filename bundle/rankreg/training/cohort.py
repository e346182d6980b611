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
from rankreg.io.folders import list_cases
from rankreg.ops import filters
from rankreg.registration.scan import Scan
from rankreg.training.options import number
from rankreg.training.phantoms import phantom

_PHANTOMS = 64
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 20
_FEWEST_TO_SPLIT = 6


class Cohort:
    """Scans from `dataset_dir`, or generated phantoms if it is None. Labels are optional, and only ever score results.

    Args:
        transform: what is done once to each subject as it is read, such as cropping.
        max_voxels: the largest grid for the network. Larger scans are trained on at a coarser spacing.
    """

    def __init__(self, dataset_dir: Path | None, transform: Callable[[Any], Any], max_voxels: int = 150_000) -> None:
        self.folder, self.transform = dataset_dir, transform
        self.max_voxels = number("max_voxels", max_voxels, whole=True)
        self.files = {} if dataset_dir is None else list_cases(dataset_dir)
        self.names = list(self.files) or [f"phantom_{index:02d}" for index in range(_PHANTOMS)]
        # The last names are held out together: neighbours by name are often scans of one person.
        held_out = min(max(round(_HELD_OUT_SHARE * len(self.names)), 2), _MOST_HELD_OUT)
        self.is_split = len(self.names) >= _FEWEST_TO_SPLIT
        self.training_names = self.names[:-held_out] if self.is_split else self.names
        self.validation_names = self.names[-held_out:] if self.is_split else self.names
        self._grids: list[Grid] = []
        self._label_ids: set[int] = set()

    def subject(self, name: str) -> dict[str, Any]:
        """One subject, on its own grid."""
        labels: LabelMap | None
        if self.folder is None:
            image, labels = phantom(self.names.index(name))
        else:
            case = self.files[name]
            image, labels = Image.read(case.image), None
            if case.labels is not None:
                volume = case.read_labels()
                labels = LabelMap.from_array(volume.array[0], Grid.of(volume), str(case.labels))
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
            self._grids.append(scan.grid)
            self._label_ids.update([] if subject["label"] is None else subject["label"].ids[1:].tolist())
            if scan.grid.spans.all() != self._grids[0].spans.all():
                raise InputError(f"{subject['image'].name}: the folder mixes 2-D and 3-D images")
            images[name] = dataclasses.replace(subject["image"], **_reduced(scan, 4 * self.max_voxels))
        return images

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
        return float(f"{grid.mean_of(grid.spacing_mm) * zoom:.4g}")

    @property
    def shape(self) -> list[int]:
        sides = self._typical.shape_at(self.spacing_mm)
        return [side if side == 1 else max(4 * round(side / 4), 8) for side in sides]

    def summary(self) -> str:
        grid = f"{'×'.join(map(str, self.shape[::-1]))} voxels of {self.spacing_mm:g} mm"
        source = f"scans in {self.folder}" if self.folder else "generated phantoms, as no --dataset_dir was given"
        held_out = f"{len(self.validation_names)} others" if self.is_split else "the same ones, as they are few"
        labels = f"labels {sorted(self._label_ids)}" if self._label_ids else "no labels, so by local correlation"
        return f"Training on {len(self.training_names)} {source}, at {grid}. Validating on {held_out}, with {labels}."


def _reduced(scan: Scan, most_voxels: int) -> dict[str, Any]:
    grid, shape = scan.grid, scan.grid.shape
    spacing_mm = grid.spacing_mm[grid.spans].min()
    while math.prod(shape) > most_voxels:
        spacing_mm *= 1.1
        shape = tuple(np.minimum(grid.shape, grid.shape_at(spacing_mm)).tolist())
    values = scan.values if shape == grid.shape else filters.resize(grid.shape, shape)(scan.values)
    return {"values": values[0, 0], "grid": grid.resized(shape)}
