"""The separable filters that registration uses. The matrix of each axis is built once for a size."""

import functools
import math

import numpy as np

from rankreg.ops.separable import Band, Separable

Shape = tuple[int, ...]
PerAxis = tuple[float, ...]
_cached = functools.lru_cache(maxsize=512)


def gaussian(shape: Shape, sigma_vox: PerAxis) -> Separable:
    """A Gaussian mean over the voxels that exist, so a constant stays constant at the border."""
    return resize(shape, shape, sigma_vox)


def box(shape: Shape, radius_vox: float) -> Separable:
    """The mean over the voxels that exist within the radius. A fraction of a voxel counts by that fraction."""
    return Separable(_box(size, radius_vox) for size in shape)


def resize(shape: Shape, new_shape: Shape, sigma_vox: PerAxis = (0, 0, 0)) -> Separable:
    """Resample over the same extent: linearly to more voxels, by area to fewer. Then smooth, in the new voxels."""
    return Separable(map(_resize, shape, new_shape, sigma_vox))


def resize_slabs(shape: Shape, new_shape: Shape, axis: int) -> Separable:
    """As `resize`, but by area along one axis even to more voxels: each slice is a slab, and is not blended."""
    bands = list(resize(shape, new_shape).bands)
    bands[axis] = _by_area(shape[axis], new_shape[axis])
    return Separable(bands)


@_cached
def _by_area(size: int, new_size: int) -> Band:
    edges = np.linspace(0, size, new_size + 1)[:, None]
    return Band(_means(np.diff(np.clip(edges - np.arange(size), 0, 1), axis=0)))


def from_blocks(shape: Shape, side: int) -> Separable:
    """Interpolate linearly from the centres of blocks, of `side` voxels, to the voxels of `shape`."""
    return Separable(_from_blocks(size, side) for size in shape)


@_cached
def _from_blocks(size: int, side: int) -> Band:
    count = -(-size // side)
    return Band(_resize(count, count * side, 0).matrix[:size])


def rounded(sigma_vox: np.ndarray) -> PerAxis:
    """Widths in steps of 4%, so that similar images share their matrices."""
    return tuple(1.04 ** round(math.log(sigma, 1.04)) if sigma > 0.02 else 0 for sigma in sigma_vox.tolist())


@_cached
def _box(size: int, radius: float) -> Band:
    return Band(_means(np.minimum(np.maximum(radius + 1 - _distances(size), 0), 1)))


@_cached
def _resize(size: int, new_size: int, sigma: float) -> Band:
    if size == new_size:
        return Band(_gaussian(size, sigma))
    if sigma:  # einsum keeps clear of numpy's BLAS, whose idle threads would spin against the kernels'
        return Band(np.einsum("ij,jk->ik", _gaussian(new_size, sigma), _resize(size, new_size, 0).matrix))
    ratio = size / new_size
    centres = np.minimum(np.maximum((np.arange(new_size) + 0.5) * ratio - 0.5, 0), size - 1)
    overlap = (max(ratio, 1) + 1) / 2 - abs(np.arange(size) - centres[:, None])
    return Band(_means(np.minimum(overlap, 1) * (overlap > 1e-6)))


def _gaussian(size: int, sigma: float) -> np.ndarray:
    taps = np.zeros(size + 1, np.float32)
    if sigma < 0.7:  # a sampled Gaussian this narrow has far too little variance; three taps can have it exactly
        taps[:2] = 1 - sigma**2, sigma**2 / 2
    else:
        reach = min(math.ceil(2.5 * sigma - 0.4), size) + 1
        taps[:reach] = np.exp(-0.5 * (np.arange(reach) / sigma) ** 2)
    return _means(taps[_distances(size)])


def _distances(size: int) -> np.ndarray:
    index = np.arange(size)
    return abs(index - index[:, None])


def _means(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(1, keepdims=True)
