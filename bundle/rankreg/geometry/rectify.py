"""A rectangular grid for a scan whose slices are sheared or unevenly spaced. ITK could place a field on no other."""

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.resampling import Lookup
from rankreg.io.volume import Volume, check_size


def rectified(volume: Volume, name: str) -> tuple[Grid, Lookup, str]:
    """The grid, where its voxels lie among the volume's, and a note. It keeps the slices' planes, and covers them."""
    depth, rows, columns = volume.array.shape[1:]
    affine = volume.affine if volume.ndim == 3 else Grid.of(volume).affine[:, [2, 1, 0, 3]]
    origins = affine[:3, 3] + np.outer(np.arange(depth), affine[:3, 2]) if volume.origins is None else volume.origins
    axes, steps = np.linalg.qr(affine[:3, :3])
    signs = np.sign(steps.diagonal())
    axes, steps = axes * signs, steps * signs[:, None]  # unit vectors, and the file's steps in their terms
    starts = (origins - origins[0]) @ axes
    heights = starts[:, 2]
    gap_mm = _gap(heights) if depth > 1 else steps[2, 2]
    spacing = np.array([steps[0, 0], steps[1, 1], gap_mm])
    corners = np.array([[0, 0], [columns - 1, 0], [0, rows - 1], [columns - 1, rows - 1]]) @ steps[:, :2].T
    low = np.round((starts.min(0) + corners.min(0)) / spacing)
    size = (np.round((starts.max(0) + corners.max(0)) / spacing) - low + 1).astype(int)
    check_size(size.tolist(), name)
    placed = np.eye(4)
    placed[:3, :3], placed[:3, 3] = axes * spacing, origins[0] + axes @ (low * spacing)
    grid = Grid.of(Volume(np.empty((0, *size[::-1])), placed, volume.ndim))

    def locate(indices: np.ndarray) -> np.ndarray:
        local = (indices[:, ::-1] + low) * spacing
        start = np.column_stack([np.interp(local[:, 2], heights, starts[:, axis]) for axis in range(2)])
        in_plane = (local[:, :2] - start) @ np.linalg.inv(steps[:2, :2]).T
        return np.column_stack([np.interp(local[:, 2], heights, np.arange(depth)), in_plane[:, ::-1]])

    is_sheared = abs(starts[:, :2]).max() > 0.1 * spacing[0] or volume.origins is None
    cause = "sheared, as by a tilted gantry" if is_sheared else "uneven"
    sides = " × ".join(f"{side:.3g}" for side in spacing[: volume.ndim])
    return grid, Lookup.of(grid, locate), f"{name}: its grid is {cause}; it is resampled to voxels of {sides} mm"


def _gap(heights: np.ndarray) -> float:
    """That of the thinner slices, made to fit the whole stack."""
    thin = np.percentile(np.diff(heights), 25, method="lower")
    return float(heights[-1] / round(heights[-1] / thin))
