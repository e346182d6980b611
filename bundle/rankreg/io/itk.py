"""The formats that ITK reads and writes (NRRD, MetaImage, linear transforms), and its images in memory."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from rankreg.errors import InputError
from rankreg.io.volume import FLIP_LPS, Volume, check_size


def from_itk(image: sitk.Image, name: str, vectors: bool = False) -> Volume:
    _check(image.GetSize(), image.GetNumberOfComponentsPerPixel(), name, vectors)
    dimension = image.GetDimension()
    ndim = min(dimension, 3)
    affine = np.eye(4)
    affine[:ndim, :ndim] = (np.reshape(image.GetDirection(), (dimension, -1)) * image.GetSpacing())[:ndim, :ndim]
    affine[:ndim, 3] = image.GetOrigin()[:ndim]
    array = sitk.GetArrayFromImage(image).reshape(*(*image.GetSize(), 1)[2::-1], -1)
    if array.dtype.kind == "c":
        raise InputError(f"{name}: holds complex voxels, where one value a voxel is needed")
    return Volume(np.moveaxis(array, -1, 0), FLIP_LPS @ affine, ndim)


def _check(size: tuple[int, ...], components: int, name: str, vectors: bool) -> None:
    check_size(size, name)
    if vectors and components != len(size):
        raise InputError(f"{name}: not a displacement field, which has {len(size)} values a voxel")
    if not vectors and components != 1:
        raise InputError(f"{name}: holds {components} values a voxel (colour, or layers), where one is needed")


def read(path: Path, vectors: bool = False) -> Volume:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    _check(reader.GetSize(), reader.GetNumberOfComponents(), str(path), vectors)
    return from_itk(reader.Execute(), str(path), vectors)


def write(path: Path, volume: Volume) -> None:
    ndim, vectors = volume.ndim, len(volume.array) > 1
    array = np.moveaxis(volume.array, 0, -1) if vectors else volume.array[0]
    image = sitk.GetImageFromArray(array[0] if ndim == 2 else array, isVector=vectors)
    affine = FLIP_LPS @ volume.affine
    image.SetSpacing(np.linalg.norm(affine[:3, :ndim], axis=0).tolist())
    image.SetDirection((affine[:ndim, :ndim] / np.linalg.norm(affine[:ndim, :ndim], axis=0)).ravel().tolist())
    image.SetOrigin(affine[:ndim, 3].tolist())
    sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)


def read_matrix(path: Path) -> np.ndarray:
    """A linear ITK or ANTs transform, as a matrix in RAS."""
    transform = sitk.ReadTransform(str(path))
    if not transform.IsLinear():
        raise InputError(f"{path}: not a linear transform; give it as a displacement field")
    ndim = transform.GetDimension()
    matrix = np.eye(4)
    matrix[:ndim, 3] = origin = np.array(transform.TransformPoint([0.0] * ndim))
    matrix[:ndim, :ndim] = np.transpose([transform.TransformPoint(axis.tolist()) - origin for axis in np.eye(ndim)])
    return FLIP_LPS @ matrix @ FLIP_LPS


def write_matrix(path: Path, matrix: np.ndarray, ndim: int) -> None:
    matrix = FLIP_LPS @ matrix @ FLIP_LPS
    sitk.WriteTransform(
        sitk.AffineTransform(matrix[:ndim, :ndim].ravel().tolist(), matrix[:ndim, 3].tolist()), str(path)
    )
