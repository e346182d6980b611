"""Cubic and windowed-sinc interpolation, by ITK. They keep edges sharper than linear interpolation does."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

_SINC_RADIUS = 5  # of SimpleITK's Lanczos window, in voxels


def interpolated(values: np.ndarray, where: np.ndarray, kind: str) -> np.ndarray:
    """`values` at the indices `where`, which are (3, z, y, x). A missing voxel counts as its nearest finite one."""
    missing = ~np.isfinite(values)
    if missing.any():
        nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
        values = np.nan_to_num(values[tuple(nearest)])
    offsets = np.moveaxis((where - np.indices(where.shape[1:], np.float64))[::-1], 0, -1)
    field = sitk.GetImageFromArray(offsets, isVector=True)
    result = sitk.Resample(
        sitk.GetImageFromArray(values),
        field.GetSize(),
        sitk.DisplacementFieldTransform(field),
        sitk.sitkBSpline if kind == "cubic" else sitk.sitkLanczosWindowedSinc,
        useNearestNeighborExtrapolator=True,
    )
    array = sitk.GetArrayFromImage(result)
    if kind == "sinc":  # ITK's weights add up to a little less than 1, which would lower a dose
        for along_axis in where:
            array /= _sinc_gain(along_axis % 1)
    return array


def _sinc_gain(fractions: np.ndarray) -> np.ndarray:
    table = np.linspace(0, 1, 65)
    distances = table[:, None] - np.arange(1 - _SINC_RADIUS, _SINC_RADIUS + 1)
    return np.interp(fractions, table, (np.sinc(distances) * np.sinc(distances / _SINC_RADIUS)).sum(1))
