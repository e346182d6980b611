"""Transforms from the files of rankreg, ITK and ANTs."""

import functools

import numpy as np
import torch

from rankreg.errors import InputError
from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform, add_linear, turned
from rankreg.io import files
from rankreg.io.volume import Volume

_NOWHERE = Grid((1, 1, 1), np.eye(4))


def read_transform(*sources: files.FilePath | Transform, grid: Grid | None = None) -> Transform:
    """One map from a chain of them: a fixed point goes through the first, then the second, and so on.

    Its `fixed` grid is that of the first file. A linear map has none, and takes `grid`. So does a B-spline, which is
    sampled on it.
    """
    return functools.reduce(Transform.then, (_read(source, grid) for source in sources))


def _read(source: files.FilePath | Transform, grid: Grid | None) -> Transform:
    if isinstance(source, Transform):
        return source
    if not files.has_suffix(source, (*files.MATRIX_SUFFIXES, ".h5")):
        return _of_field(files.read_field(source), source)
    stored = files.read_itk_transform(source, grid.volume(np.empty((0, *grid.shape))) if grid else None)
    if isinstance(stored, Volume):
        return _of_field(stored, source)
    return Transform.linear(grid or _NOWHERE, _NOWHERE, invertible(stored, source))


def _of_field(volume: Volume, name: files.FilePath) -> Transform:
    """The best linear fit becomes the matrix. The remainder is small, and so can be refined and inverted."""
    grid, offsets = Grid.of(volume), torch.from_numpy(volume.array)[None]
    slopes = np.eye(4)
    by_plane = offsets[0].mean((2, 3)).double(), offsets[0].mean(1).double()
    profiles = by_plane[0], by_plane[1].mean(2), by_plane[1].mean(1)
    for axis in np.flatnonzero(grid.spans):
        slopes[:3, axis] = np.polyfit(np.arange(grid.shape[axis]), profiles[axis].T.numpy(), 1)[0]
    slopes[:3, :3] *= grid.spans
    slopes[:3, 3] = profiles[0].mean(1).numpy() - slopes[:3, :3] @ np.subtract(grid.shape, 1) / 2
    matrix = np.eye(4)
    matrix[:3] += slopes[:3] @ grid.inverse
    add_linear(offsets[0], -slopes)
    return Transform(
        grid, _NOWHERE, matrix, turned(offsets, np.linalg.inv(invertible(matrix, name) @ grid.affine)), grid
    )


def invertible(matrix: np.ndarray, name: files.FilePath) -> np.ndarray:
    if not np.isfinite(matrix).all() or np.linalg.cond(matrix[:3, :3]) > 1e6:
        raise InputError(f"{name}: this transform flattens space, and cannot be inverted")
    return matrix
