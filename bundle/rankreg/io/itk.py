"""The formats that ITK reads and writes (NRRD, MetaImage, transforms), and its images in memory."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from rankreg.errors import InputError
from rankreg.io import segments
from rankreg.io.volume import FLIP_LPS, Volume, check_size


def from_itk(image: sitk.Image, name: str, vectors: bool = False) -> Volume:
    _check(image.GetSize(), image.GetNumberOfComponentsPerPixel(), name, vectors)
    return _volume(image, name)


def _volume(image: sitk.Image, name: str) -> Volume:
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


def _opened(path: Path) -> sitk.ImageFileReader:
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # its warnings repeat our messages, or quote patient tags
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def read(path: Path, vectors: bool = False) -> Volume:
    reader, name = _opened(path), str(path)
    if vectors or not reader.HasMetaDataKey("Segment0_ID"):
        _check(reader.GetSize(), reader.GetNumberOfComponents(), name, vectors)
        return from_itk(reader.Execute(), name, vectors)
    check_size(reader.GetSize(), name, reader.GetNumberOfComponents())
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.isascii()}
    return segments.merged(_volume(reader.Execute(), name), header, name)


def read_slices(paths: list[Path]) -> np.ndarray:
    """DICOM slices as (1, slice, row, column). In float32, as each may have a rescale slope of its own."""
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(list(map(str, paths)))
    reader.SetImageIO("GDCMImageIO")
    reader.SetOutputPixelType(sitk.sitkFloat32)
    return sitk.GetArrayFromImage(reader.Execute())[None]


def series(source: Path | sitk.Image, name: str) -> list[Volume]:
    """The volumes of a 4-D image, or of a sequence that 3D Slicer saved; none for any other image."""
    header: Any = _opened(source) if isinstance(source, Path) else source
    is_sequence = header.HasMetaDataKey("axis 0 index type")
    if not is_sequence and header.GetDimension() != 4:
        return []
    check_size(header.GetSize()[:3], name, header.GetNumberOfComponents() if is_sequence else header.GetSize()[3])
    image = header.Execute() if isinstance(source, Path) else source
    if is_sequence:
        return [
            from_itk(sitk.VectorIndexSelectionCast(image, n), name)
            for n in range(image.GetNumberOfComponentsPerPixel())
        ]
    return [from_itk(image[:, :, :, n], name) for n in range(image.GetSize()[3])]


def _geometry(volume: Volume) -> tuple[list[float], ...]:
    """The origin, spacing and direction."""
    ndim, affine = volume.ndim, FLIP_LPS @ volume.affine
    direction = affine[:ndim, :ndim] / np.linalg.norm(affine[:ndim, :ndim], axis=0)
    return affine[:ndim, 3].tolist(), np.linalg.norm(affine[:3, :ndim], axis=0).tolist(), direction.ravel().tolist()


def write(path: Path, volume: Volume) -> None:
    vectors = len(volume.array) > 1
    array = np.moveaxis(volume.array, 0, -1) if vectors else volume.array[0]
    image = sitk.GetImageFromArray(array[0] if volume.ndim == 2 else array, isVector=vectors)
    for place, values in zip((image.SetOrigin, image.SetSpacing, image.SetDirection), _geometry(volume), strict=True):
        place(values)
    for key, text in segments.header_of(volume).items() if path.name.lower().endswith(".seg.nrrd") else ():
        image.SetMetaData(key, text)
    sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)


def read_transform(path: Path, grid: Volume | None) -> np.ndarray | Volume:
    """A linear transform as a matrix in RAS. Any other is sampled on the grid of its own field, or else on `grid`."""
    transform = sitk.ReadTransform(str(path))
    ndim = transform.GetDimension()
    if transform.IsLinear():
        matrix = np.eye(4)
        matrix[:ndim, 3] = origin = np.array(transform.TransformPoint([0.0] * ndim))
        matrix[:ndim, :ndim] = np.transpose([transform.TransformPoint(axis.tolist()) - origin for axis in np.eye(ndim)])
        return FLIP_LPS @ matrix @ FLIP_LPS
    chain = sitk.CompositeTransform(transform)
    chain.FlattenTransform()
    first = chain.GetBackTransform().Downcast()  # the one that a point meets first
    if isinstance(first, sitk.DisplacementFieldTransform):
        field = first.GetDisplacementField()
        geometry: tuple[Any, ...] = field.GetSize(), field.GetOrigin(), field.GetSpacing(), field.GetDirection()
    elif grid is not None and grid.ndim == ndim:
        geometry = grid.array.shape[:0:-1][:ndim], *_geometry(grid)
    else:
        raise InputError(
            f"{path}: this transform has no grid of its own; it can be used only with a {ndim}-D --reference image"
        )
    return _volume(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *geometry), str(path))


def write_matrix(path: Path, matrix: np.ndarray, ndim: int) -> None:
    matrix = FLIP_LPS @ matrix @ FLIP_LPS
    sitk.WriteTransform(
        sitk.AffineTransform(matrix[:ndim, :ndim].ravel().tolist(), matrix[:ndim, 3].tolist()), str(path)
    )
