"""Distances between the surfaces of two structures."""

import dataclasses

import numpy as np

from rankreg.geometry.grid import Grid


@dataclasses.dataclass(frozen=True)
class SurfaceDistances:
    """In millimetres, between the centres of surface voxels."""

    hausdorff_mm: float
    hd95_mm: float  # the larger of the two directions' 95th percentiles
    mean_surface_mm: float  # over both surfaces together


def surface_points(classes: np.ndarray, grid: Grid) -> dict[int, np.ndarray]:
    """For each class but the background, its voxels that touch another class or the image's edge, in millimetres."""
    if not classes.any():
        return {}
    box = grid.box_about(classes)
    classes, grid, spans = np.ascontiguousarray(classes[box]), grid.cropped(box), grid.spans
    edge = np.zeros(classes.shape, bool)
    for axis in np.flatnonzero(spans):
        along, marks = np.moveaxis(classes, axis, 0), np.moveaxis(edge, axis, 0)
        changes = along[1:] != along[:-1]
        marks[1:] |= changes
        marks[:-1] |= changes
        marks[[0, -1]] = True
    voxels = np.flatnonzero(edge & (classes > 0))
    voxels = voxels[np.argsort(classes.flat[voxels], kind="stable")]
    found, firsts = np.unique(classes.flat[voxels], return_index=True)
    indices = np.transpose(np.unravel_index(voxels, classes.shape)) + [part.start for part in box]
    return dict(zip(found.tolist(), np.split(indices * grid.spacing_mm, firsts[1:]), strict=True))


def surface_distances(first: np.ndarray, second: np.ndarray) -> SurfaceDistances:
    from scipy.spatial import KDTree  # slow to import, and few commands need it

    ways = [KDTree(to, balanced_tree=False).query(start)[0] for start, to in ((first, second), (second, first))]
    both = np.concatenate(ways)
    return SurfaceDistances(float(both.max()), float(max(np.percentile(way, 95) for way in ways)), float(both.mean()))
