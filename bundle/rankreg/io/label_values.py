"""Whether an array is a label map, told from its values alone."""

import numpy as np

MAX_LABELS = 4096
_FEW = 8  # values, with which even a speckled array is a map
_MOST_VOXELS, _PLANES = 2**19, 8  # of a larger array, only about so many planes are looked at


def looks_like_labels(array: np.ndarray) -> bool:
    """Labels are whole numbers in patches, and jump at borders. Intensities vary from voxel to voxel, or drift."""
    if array.dtype.kind == "f" and not all((np.isfinite(plane) & (plane == plane.round())).all() for plane in array):
        return False
    axes: tuple[int, ...] = (0, 1, 2)
    if array.size > _MOST_VOXELS:  # a few planes, which are then no neighbours
        filled = np.flatnonzero(array.any((1, 2)))
        array, axes = array[filled[:: max(len(filled) // _PLANES, 1)]], (1, 2)
    values = np.unique(array)
    if not 1 < len(values) <= MAX_LABELS:
        return False
    if len(values) <= _FEW and array.dtype.kind != "f":
        return True
    ranks = np.searchsorted(values, array).astype(np.int16)
    first = np.concatenate([np.delete(ranks, 0, axis).ravel() for axis in axes])
    second = np.concatenate([np.delete(ranks, -1, axis).ravel() for axis in axes])
    background = np.bincount(ranks.ravel()).argmax()
    inner = (first != background) & (second != background)
    if not inner.any():  # lone points: landmarks if they are stored as whole numbers, and otherwise bright voxels
        return array.dtype.kind != "f"
    if len(values) <= _FEW:
        return True
    pairs = np.bincount(first[inner], minlength=len(values))
    alike = np.bincount(first[inner & (first == second)], minlength=len(values))
    in_patches = np.median(alike[pairs > 0] / pairs[pairs > 0]) > 0.55
    drifts = np.mean(abs(first - second)[first != second] == 1) > 0.6
    return bool(in_patches and not drifts)
