"""The contours of a radiotherapy structure set, and the voxels that they enclose."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.uid import RTStructureSetStorage

from rankreg.errors import InputError
from rankreg.io.dicom.frames import TO_RAS, read_dataset, sole_class_in
from rankreg.io.paths import files_under
from rankreg.io.segments import colour_of
from rankreg.io.volume import Volume, check_size

_SAME_PLANE_MM = 0.05
_MOST_PIXELS = 512  # along a side of a structure's own raster


@dataclasses.dataclass(frozen=True)
class Outline:
    """One structure. Points are (n, 3), in RAS millimetres."""

    number: int
    name: str
    colour: tuple[float, ...]
    role: str = ""  # such as GTV or ORGAN
    polygons: Sequence[np.ndarray] = ()
    marks: Sequence[np.ndarray] = ()  # single points and open lines, which enclose nothing


@dataclasses.dataclass(frozen=True)
class Raster:
    """A structure's planes as masks, with an empty plane and an empty rim on every side."""

    masks: np.ndarray  # (plane, row, column)
    heights_mm: np.ndarray  # of the planes
    corner_mm: np.ndarray  # the row and column coordinates of the first pixel
    pixel_mm: float
    axes: np.ndarray  # its rows take a point to its height, and its row and column coordinates

    def indices(self, points_mm: np.ndarray) -> np.ndarray:
        """Where points (n, 3) lie among the masks."""
        local = points_mm @ self.axes.T
        planes = np.interp(local[:, 0], self.heights_mm, np.arange(len(self.heights_mm)))
        return np.column_stack([planes, (local[:, 1:] - self.corner_mm) / self.pixel_mm])


def is_structure_set(path: Path) -> bool:
    return sole_class_in(path) == RTStructureSetStorage


def read_outlines(path: Path, choice: str | None = None) -> list[Outline]:
    """All the structures, or the one whose ROI number is `choice`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = read_dataset(files_under(path)[0])
            _check_whole(dataset)
            roles = {int(each.ReferencedROINumber): each for each in dataset.get("RTROIObservationsSequence", ())}
            drawn = {int(each.ReferencedROINumber): each for each in dataset.ROIContourSequence}
            outlines = [_outline(region, drawn, roles) for region in dataset.StructureSetROISequence]
    except Exception as error:  # pydicom raises a dozen kinds on damaged files
        raise InputError(f"{path}: this structure set is cut short or damaged ({type(error).__name__})") from None
    chosen = [outline for outline in outlines if choice in (None, str(outline.number))]
    if not any(outline.polygons or outline.marks for outline in chosen):
        raise InputError(f"{path}: holds no contours{f' of structure {choice}' if choice else ''} ({_list(outlines)})")
    return chosen


def _check_whole(dataset: Any) -> None:
    """pydicom would hand over the contours before a cut as if they were all."""
    contours = dataset.get_item("ROIContourSequence")
    if contours.is_raw and len(contours.value) < contours.length:
        raise EOFError


def _outline(region: Any, drawn: dict[int, Any], roles: dict[int, Any]) -> Outline:
    number, polygons, marks = int(region.ROINumber), [], []
    drawing = drawn.get(number, {})
    for contour in drawing.get("ContourSequence") or ():
        text = contour.get_item("ContourData").value  # pydicom would make an object of each number
        points = np.array(text.strip(b"\0 ").split(b"\\"), float).reshape(-1, 3) * TO_RAS
        if not (abs(points) < 1e6).all():
            raise ValueError("a point lies nowhere")
        if not contour.get("ContourGeometricType", "CLOSED").startswith("CLOSED"):
            marks.append(points)
        elif len(points) >= 3:
            polygons.append(points)
    colour = tuple(int(part) / 255 for part in drawing.get("ROIDisplayColor") or ()) or colour_of(number)
    role = str(roles.get(number, {}).get("RTROIInterpretedType") or "")
    return Outline(number, str(region.get("ROIName") or f"ROI {number}"), colour, role, polygons, marks)


def _list(outlines: Sequence[Outline]) -> str:
    return "; ".join(f"@{outline.number}: {outline.name}" for outline in outlines)


def usual_gap_mm(outlines: Sequence[Outline]) -> float | None:
    """The distance between the slices that were drawn on. None if no structure has two."""
    gaps = [gap for each in outlines if each.polygons for gap in np.diff(_planes(each, _axes(each.polygons))[0])]
    return float(np.percentile(gaps, 25, method="lower")) if gaps else None


def rasterised(outline: Outline, pixel_mm: float, gap_mm: float, name: str) -> Raster:
    """A contour within another is a hole. A structure ends half a slice beyond its last contour."""
    axes = _axes(outline.polygons)
    if max(np.ptp(polygon @ axes[0]) for polygon in outline.polygons) > 0.5 * gap_mm:
        raise InputError(f"{name}: the contours of '{outline.name}' do not lie in parallel planes")
    heights, planes = _planes(outline, axes)
    points = np.concatenate(outline.polygons) @ axes[1:].T
    extent = np.ptp(points, axis=0)
    pixel_mm = max(min(pixel_mm, extent.max() / 32), extent.max() / _MOST_PIXELS, 1e-3)
    corner, shape = points.min(0) - 2.5 * pixel_mm, np.ceil(extent / pixel_mm).astype(int) + 6
    levels = sorted([*zip(heights, planes, strict=True), *_empty_planes(heights, gap_mm)], key=lambda level: level[0])
    check_size((*shape, len(levels)), name)
    masks = np.zeros((len(levels), *shape), bool)
    for mask, (_, polygons) in zip(masks, levels, strict=True):
        for polygon in polygons:
            mask ^= _enclosed((polygon @ axes[1:].T - corner) / pixel_mm, mask.shape)
    return Raster(masks, np.array([height for height, _ in levels]), corner, pixel_mm, axes)


def _axes(polygons: Sequence[np.ndarray]) -> np.ndarray:
    """The normal of the contours' planes, and two directions within them."""
    centred = np.concatenate([polygon - polygon.mean(0) for polygon in polygons])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    down = np.cross(normal, np.eye(3)[np.argmin(abs(normal).round(3))])
    down /= np.linalg.norm(down)
    return np.array([normal, down, np.cross(normal, down)])


def _planes(outline: Outline, axes: np.ndarray) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """The heights that have contours, and the contours at each."""
    heights = np.array([polygon.mean(0) @ axes[0] for polygon in outline.polygons])
    order = np.argsort(heights)
    runs = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLANE_MM) + 1)
    return np.array([heights[run].mean() for run in runs]), [[outline.polygons[n] for n in run] for run in runs]


def _empty_planes(heights: np.ndarray, usual_mm: float) -> list[tuple[float, list[np.ndarray]]]:
    """Beyond each part of a structure. A wide gap parts two, unless the next is as wide: then the slices are thick."""
    gaps = np.diff(heights)
    is_repeated = np.pad(np.isclose(gaps[1:], gaps[:-1], rtol=0.05), 1)
    parts = np.split(heights, np.flatnonzero((gaps > 1.6 * usual_mm) & ~is_repeated[:-1] & ~is_repeated[1:]) + 1)
    empty = []
    for part in parts:
        steps = np.diff(part) if len(part) > 1 else [usual_mm]
        empty += [part[0] - steps[0], part[-1] + steps[-1]]
    return [(height, []) for height in empty]


def _enclosed(polygon: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The pixels whose centres have an odd number of the polygon's edges to their left."""
    start, end = polygon, np.roll(polygon, -1, 0)
    first, last = np.sort(np.ceil([start[:, 0], end[:, 0]]).astype(int), 0)
    edges = np.repeat(np.arange(len(polygon)), last - first)  # an edge, for each row that it crosses
    rows = first[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
    along = (rows - start[edges, 0]) / (end[edges, 0] - start[edges, 0])
    columns = np.ceil(start[edges, 1] + along * (end[edges, 1] - start[edges, 1])).astype(int)
    crossings = np.zeros(shape, bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)


def read_as_labels(path: Path, choice: str | None) -> Volume:
    """One label map on a fine grid about the structures, with their ROI numbers as ids."""
    outlines = read_outlines(path)
    gap_mm = usual_gap_mm(outlines)
    drawn = [outline for outline in read_outlines(path, choice) if outline.polygons]
    if gap_mm is None or not drawn:
        raise InputError(f"{path}: holds no contours on two or more slices, so it gives no volume")
    polygons = [polygon for outline in drawn for polygon in outline.polygons]
    axes = _axes(polygons)
    points = np.concatenate(polygons) @ axes.T
    extent = np.ptp(points, axis=0)
    pixel_mm = extent[1:].max() / (_MOST_PIXELS / 2)
    steps = np.array([gap_mm, pixel_mm, pixel_mm])
    shape, corner = np.round(extent / steps).astype(int) + 3, points.min(0) - steps
    check_size(shape, str(path))
    labels, names = np.zeros(shape, np.int32), {}
    plane = np.indices((1, *shape[1:])).reshape(3, -1).T * steps + corner
    for outline in drawn:
        label = outline.number + (min(each.number for each in outlines) == 0)  # 0 is the background
        raster, names[label] = rasterised(outline, pixel_mm, gap_mm, str(path)), outline.name
        for index, layer in enumerate(labels.reshape(len(labels), -1)):
            where = raster.indices((plane + [index * gap_mm, 0, 0]) @ axes).round().astype(int)
            inside = raster.masks[tuple(np.clip(where, 0, np.subtract(raster.masks.shape, 1)).T)]
            if earlier := layer[inside].max(initial=0):
                both = f"'{names[earlier]}' and '{outline.name}'"
                raise InputError(f"{path}: the structures {both} overlap; choose one as {path}@N ({_list(drawn)})")
            layer[inside] = label
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = (axes.T * steps)[:, ::-1], corner @ axes
    return Volume(labels[None], affine, names=names)
