"""The volume and strain of labelled structures, as a series carries them from the frame that they were drawn on."""

from collections.abc import Iterator, Sequence

import numpy as np

from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform

_MOST_POINTS = 4096  # of a structure; its means then vary by far less than the registration errs


def structure_curves(
    labels: LabelMap, transforms: Sequence[Transform], drawn_on: int
) -> Iterator[tuple[int, int, dict[str, float | None]]]:
    """Each frame, label and its measures. Volumes come from the Jacobian, so they do not jump by whole voxels."""
    classes, to_common = labels.classes.cpu().numpy(), transforms[drawn_on].inverse()
    grid, across = labels.grid, labels.grid.direction[:, labels.grid.slice_axis]
    for place, label in enumerate(labels.ids.tolist()[1:], 1):
        voxels = np.argwhere(classes == place)
        drawn_ml = len(voxels) * float(grid.spacing_mm.prod()) / 1000
        directions = _directions(grid.points_at(voxels), voxels[:, grid.slice_axis], across)
        chosen = np.random.default_rng(0).permutation(len(voxels))[:_MOST_POINTS]
        faces = voxels[chosen, None, None] + np.stack([np.eye(3), -np.eye(3)]) / 2  # (point, side, axis, 3)
        common = to_common(grid.points_at(faces.reshape(-1, 3)))
        drawn = np.linalg.inv(_edges(transforms[drawn_on](common)))
        for frame, transform in enumerate(transforms):
            gradients = _edges(transform(common)) @ drawn
            ratio = float(np.linalg.det(gradients).mean())
            measures: dict[str, float | None] = {"volume_ml": drawn_ml * ratio, "volume_ratio": ratio}
            for name, direction in directions.items():
                stretches = np.linalg.norm(gradients @ direction[chosen, :, None], axis=1)
                measures[f"{name}_strain"] = float(stretches.mean()) - 1
            if not grid.spans.all():
                measures["longitudinal_strain"] = None
            yield frame, label, measures


def _edges(faces: np.ndarray) -> np.ndarray:
    """Each voxel's three edges as the columns of (point, 3, 3), from the centres of its faces."""
    ahead, behind = faces.reshape(-1, 2, 3, 3).swapaxes(0, 1)
    return (ahead - behind).swapaxes(1, 2)


def _directions(points: np.ndarray, slices: np.ndarray, across: np.ndarray) -> dict[str, np.ndarray]:
    """As for a heart's short axis: away from the structure's centre in each slice, round it, and across the slices."""
    sums = np.stack([np.bincount(slices, coordinate) for coordinate in points.T], 1)
    outward = points - sums[slices] / np.bincount(slices)[slices, None]
    any_way = np.cross(across, np.eye(3)[np.argmin(abs(across))])  # for a voxel at the very centre
    outward[np.linalg.norm(outward, axis=1) < 1e-6] = any_way
    radial = outward / np.linalg.norm(outward, axis=1, keepdims=True)
    longitudinal = np.broadcast_to(across, radial.shape)
    return {"radial": radial, "circumferential": np.cross(across, radial), "longitudinal": longitudinal}
