"""ITK's transform files (.tfm, .txt, .mat and .h5), as the steps that a point goes through."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from rankreg.errors import InputError
from rankreg.io.atomic import replacing
from rankreg.io.files import field_in_ras
from rankreg.io.itk import image_of, name_for_itk, unwritten, volume_of
from rankreg.io.paths import FilePath
from rankreg.io.volume import FLIP_LPS, Volume


class SplineCoefficients(NamedTuple):
    volume: Volume  # RAS millimetres, at the control points
    order: int


def read_steps(path: Path) -> list[np.ndarray | Volume | SplineCoefficients]:
    """Matrices, fields and B-splines, in RAS, the one that a point meets first coming first."""
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    whole = sitk.CompositeTransform(sitk.ReadTransform(name_for_itk(path)))
    whole.FlattenTransform()
    places = reversed(range(whole.GetNumberOfTransforms()))
    return [_step(whole.GetNthTransform(place).Downcast(), path) for place in places] or [np.eye(4)]


def _step(transform: sitk.Transform, path: Path) -> np.ndarray | Volume | SplineCoefficients:
    if isinstance(transform, sitk.DisplacementFieldTransform):
        return field_in_ras(volume_of(transform.GetDisplacementField(), "vectors"), path)
    if isinstance(transform, sitk.BSplineTransform):
        coefficients = volume_of(sitk.Compose(transform.GetCoefficientImages()), "vectors")
        return SplineCoefficients(field_in_ras(coefficients, path), transform.GetOrder())
    if not transform.IsLinear():
        raise InputError(f"{path}: holds a kind of transform that rankreg cannot read; save it as a field")
    ndim, matrix = transform.GetDimension(), np.eye(4)
    matrix[:ndim, 3] = origin = np.array(transform.TransformPoint([0.0] * ndim))
    matrix[:ndim, :ndim] = np.transpose([transform.TransformPoint(axis.tolist()) - origin for axis in np.eye(ndim)])
    return FLIP_LPS @ matrix @ FLIP_LPS


def write_steps(path: FilePath, steps: Sequence[np.ndarray | Volume], ndim: int) -> None:
    """Matrices in RAS and fields in LPS, the one that a point meets first coming first."""
    parts = [_transform(step, ndim) for step in reversed(steps)]
    with replacing(path) as partial:
        try:
            sitk.WriteTransform(parts[0] if len(parts) == 1 else sitk.CompositeTransform(parts), name_for_itk(partial))
            if len(parts) == 1:  # ITK does not notice a full disk in its small formats
                sitk.ReadTransform(str(partial))
        except RuntimeError as error:
            raise unwritten(partial) from error


def _transform(step: np.ndarray | Volume, ndim: int) -> sitk.Transform:
    if isinstance(step, Volume):
        return sitk.DisplacementFieldTransform(sitk.Cast(image_of(step), sitk.sitkVectorFloat64))
    matrix = FLIP_LPS @ step @ FLIP_LPS
    return sitk.AffineTransform(matrix[:ndim, :ndim].ravel().tolist(), matrix[:ndim, 3].tolist())
