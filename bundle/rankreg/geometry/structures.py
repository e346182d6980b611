"""Named structures that may overlap, as radiotherapy has them: carried through a map, and drawn as contours again."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import contourpy
import numpy as np
from scipy import ndimage

from rankreg.errors import InputError
from rankreg.geometry.chain import Chain
from rankreg.geometry.grid import Box, Grid
from rankreg.geometry.image import LabelMap
from rankreg.geometry.steps import values_at
from rankreg.io.dicom.rtstruct import Outline, Raster, rasterised, usual_gap_mm
from rankreg.io.dicom.rtstruct_writer import slices_of, write_structure_set
from rankreg.io.files import write_volume
from rankreg.io.paths import FilePath, has_suffix
from rankreg.io.segments import colour_of, layered
from rankreg.io.volume import Segment

_COARSE = 4  # voxels between the points that look for a structure


@dataclasses.dataclass(frozen=True, eq=False)
class Structure:
    outline: Outline  # its name and colour, and its marks; the polygons are drawn from `depth` when it is saved
    box: Box
    depth: np.ndarray  # within the box: above zero inside the structure, and zero on its surface

    @classmethod
    def of_mask(cls, outline: Outline, mask: np.ndarray, grid: Grid) -> "Structure":
        box = grid.box_about(mask, 1) if mask.any() else grid.box((0, 0, 0), (0, 0, 0))
        return cls(outline, box, np.where(mask[box], 1, -1).astype(np.float16))

    @property
    def is_empty(self) -> bool:
        return not (self.depth > 0).any()


@dataclasses.dataclass(frozen=True, eq=False)
class Structures:
    items: Sequence[Structure]
    grid: Grid

    @classmethod
    def of_labels(cls, labels: LabelMap) -> "Structures":
        items, classes = [], labels.classes.numpy()
        for place, label in enumerate(labels.ids[1:].tolist(), 1):
            outline = Outline(label, labels.names.get(label, f"Label {label}"), colour_of(place - 1))
            items.append(Structure.of_mask(outline, classes == place, labels.grid))
        return cls(items, labels.grid)

    @classmethod
    def of_layers(cls, layers: Sequence[LabelMap], segments: Sequence[Segment]) -> "Structures":
        items, arrays = [], [layer.array for layer in layers]
        for number, segment in enumerate(segments, 1):
            mask = arrays[segment.layer] == segment.value
            items.append(Structure.of_mask(Outline(number, segment.name, segment.colour), mask, layers[0].grid))
        return cls(items, layers[0].grid)

    @classmethod
    def of_outlines(
        cls, outlines: Sequence[Outline], chain: Chain, grid: Grid, gap_mm: float, name: str
    ) -> "Structures":
        """Contours of the moving space, on a grid in the fixed space. `gap_mm` serves if the contours give none."""
        gap_mm = usual_gap_mm(outlines) or gap_mm
        coarse = grid.resized(np.ceil(np.divide(grid.shape, _COARSE)))
        probes = np.concatenate([chain(coarse.points_at(indices)) for _, indices in coarse.slabs()])
        back = chain.inverse() if any(outline.marks for outline in outlines) else chain
        items = []
        for outline in outlines:
            moved = dataclasses.replace(outline, polygons=(), marks=[back(mark) for mark in outline.marks])
            near = _near(probes.reshape(*coarse.shape, 3), outline, gap_mm)
            if not near.any():
                items.append(Structure.of_mask(moved, near, grid))
                continue
            ends = np.array([[part.start - 1, part.stop] for part in coarse.box_about(near)]).T
            box = grid.box(*grid.indices_of(coarse.points_at(ends)))
            raster = rasterised(outline, grid.spacing_mm.min() / 4, gap_mm, name)
            items.append(Structure(moved, box, _depth_on(grid.cropped(box), raster, chain)))
        return cls(items, grid)

    @property
    def names(self) -> list[str]:
        """In the file's order."""
        return [each.outline.name for each in self.items]

    def mask(self, name: str) -> np.ndarray:
        """One structure's voxels, as (z, y, x)."""
        return self._mask(self.items[self.names.index(name)])

    def _mask(self, structure: Structure) -> np.ndarray:
        mask = np.zeros(self.grid.shape, bool)
        mask[structure.box] = structure.depth > 0
        return mask

    def save(self, path: FilePath, series: FilePath | None = None) -> None:
        """Write an RTSTRUCT (`.dcm`) of `series`, a Slicer `.seg.nrrd`, or a label map that numbers them from 1.

        Where they overlap, that label map has a fourth axis, with a volume for each layer.
        """
        if has_suffix(path, (".dcm",)):
            if series is None:
                raise InputError(f"{path}: a structure set needs the DICOM series that it belongs to")
            origins = [frame.position for frame in slices_of(series)]
            levels = self.grid.indices_of(np.array(origins))[:, 0]
            outlines = [dataclasses.replace(each.outline, polygons=self._polygons(each, levels)) for each in self.items]
            write_structure_set(path, outlines, series)
        else:
            masks = (
                (Segment(each.outline.name, 0, value, each.outline.colour), self._mask(each))
                for value, each in enumerate(self.items, 1)
            )
            layers, segments = layered(masks, str(path))
            write_volume(path, self.grid.volume(layers, kind="layers", segments=segments))

    def _polygons(self, structure: Structure, levels: np.ndarray) -> list[np.ndarray]:
        """Its contours at these heights, which are indices along the grid's first axis."""
        corner, last = np.array([part.start for part in structure.box]), len(structure.depth) - 1
        polygons = []
        for level in levels[abs(levels - corner[0] - last / 2) < last / 2 + 0.5]:
            height = np.clip(round(level - corner[0], 2), 0, last)
            below, above = structure.depth[[int(height), int(np.ceil(height))]].astype(np.float64)
            for ring in _rings(below + (above - below) * (height % 1)):
                indices = np.column_stack([np.full(len(ring), level), ring + corner[1:]])
                polygons.append(self.grid.points_at(indices))
        return polygons


def _near(probes: np.ndarray, outline: Outline, gap_mm: float) -> np.ndarray:
    """Which probes (z, y, x, 3) lie within a step of the box about a structure."""
    if not outline.polygons:
        return np.zeros(probes.shape[:3], bool)
    points = np.concatenate(outline.polygons)
    steps = sum(abs(np.diff(probes, axis=axis)).max((0, 1, 2), initial=0) for axis in range(3))
    return ((probes > points.min(0) - steps - 2 * gap_mm) & (probes < points.max(0) + steps + 2 * gap_mm)).all(-1)


def _depth_on(grid: Grid, raster: Raster, chain: Chain) -> np.ndarray:
    source, depth = _signed_distances(raster.masks)[None], np.empty(grid.shape, np.float16)
    for planes, indices in grid.slabs():
        found = values_at(source, raster.indices(chain(grid.points_at(indices))))
        depth[planes] = found.reshape(-1, *grid.shape[1:])
    return depth


def _signed_distances(masks: np.ndarray) -> np.ndarray:
    """To the contour within each plane, so that a shape between two planes is between their shapes."""
    distances, drawn = np.empty(masks.shape, np.float32), np.asarray(masks.any((1, 2)))
    for index in np.flatnonzero(drawn):
        mask = masks[index]
        distances[index] = np.where(mask, ndimage.distance_transform_edt(mask), -ndimage.distance_transform_edt(~mask))
        distances[index] -= 0.5 * np.sign(distances[index])
    for index in np.flatnonzero(~drawn):  # mirrored, so that the surface lies halfway to it
        neighbours = [distances[each] for each in (index - 1, index + 1) if 0 <= each < len(masks) and drawn[each]]
        distances[index] = -abs(np.max(neighbours, 0)) if neighbours else -1
    return distances


def _rings(depth: np.ndarray) -> list[np.ndarray]:
    """The closed lines (row, column) where a plane is zero. A hole joins its outer line by a slit, as DICOM asks."""
    rimmed = np.pad(-abs(depth) - 1e-6, 1, "edge")
    rimmed[1:-1, 1:-1] = depth
    generator: Any = contourpy.contour_generator(z=rimmed, fill_type="OuterOffset")
    rings = []
    for points, offsets in zip(*generator.filled(0, np.inf), strict=True):
        ring, *holes = (line[:-1] for line in np.split(points[:, ::-1] - 1, offsets[1:-1]))
        for hole in holes:
            distances = np.linalg.norm(ring[:, None] - hole, axis=-1)
            here, there = np.unravel_index(distances.argmin(), distances.shape)
            ring = np.concatenate([ring[: here + 1], hole[there:], hole[: there + 1], ring[here:]])
        if len(ring) >= 3:
            rings.append(ring)
    return rings
