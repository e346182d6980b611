"""The image formats that ITK reads (NRRD, MetaImage, PNG, JPEG, TIFF and more), and its images in memory."""

import dataclasses
import errno
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from rankreg.errors import InputError
from rankreg.io import nrrd, segments
from rankreg.io.integrity import check_whole
from rankreg.io.paths import PICTURE_SUFFIXES, has_suffix
from rankreg.io.volume import FLIP_LPS, Kind, Timing, Volume, Wanted, check_wanted, kind_of


def name_for_itk(path: Path) -> str:
    try:
        return str(path).encode().decode()
    except UnicodeError:  # ITK would abort the process
        raise InputError(f"{path}: ITK opens only paths that are in UTF-8; rename it") from None


def read(path: Path, wanted: Wanted) -> Volume:
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # its warnings repeat our messages, or quote patient tags
    reader, name = sitk.ImageFileReader(), str(path)
    reader.SetFileName(name_for_itk(path))
    header = nrrd.header_of(path)[0] if has_suffix(path, (".nrrd", ".nhdr")) else {}
    stated = nrrd.kind_in(header, name)
    reader.ReadImageInformation()
    kind = _checked_kind(reader, reader.GetNumberOfComponents(), name, wanted, stated)
    if kind == "vectors":
        nrrd.check_vectors_are_lps(header, name)
    check_whole(path)
    volume = volume_of(reader.Execute(), kind)
    if stated == "layers":
        return segments.read(volume, header, name, wanted)
    if kind == "series":
        return dataclasses.replace(volume, timing=nrrd.timing_in(header, len(volume.array)) or volume.timing)
    if has_suffix(path, PICTURE_SUFFIXES) and len(volume.array) == 2:  # grey, and its opacity
        return dataclasses.replace(volume, array=volume.array[:1], kind="scalar")
    return volume


def from_itk(image: sitk.Image, name: str, wanted: Wanted) -> Volume:
    return volume_of(image, _checked_kind(image, image.GetNumberOfComponentsPerPixel(), name, wanted))


def _checked_kind(header: Any, components: int, name: str, wanted: Wanted, stated: Kind | None = None) -> Kind:
    """`header` is an image, or a reader that has not read the voxels yet."""
    size, pixel = header.GetSize(), sitk.GetPixelIDValueAsString(header.GetPixelID())
    if "complex" in pixel:
        raise InputError(f"{name}: holds complex voxels; save their magnitude")
    frames = int(np.prod(size[3:]))
    if frames > 1 and components > 1:
        raise InputError(f"{name}: a series with several values a voxel; save one volume of it")
    dtype = np.dtype(np.float32 if "float" in pixel else np.uint8 if "unsigned" in pixel else np.int16)
    kind: Kind
    if frames * components == 1:
        kind = "scalar"
    elif frames > 1:
        kind = "series"
    elif components == 2 and has_suffix(name, PICTURE_SUFFIXES):
        kind = "colour"
    else:
        kind = stated or kind_of(components, len(size), dtype, name)
    check_wanted(size[:3], frames * components, kind, wanted, name)
    return kind


def volume_of(image: sitk.Image, kind: Kind) -> Volume:
    dimension = image.GetDimension()
    ndim = min(dimension, 3)
    affine = np.eye(4)
    affine[:ndim, :ndim] = (np.reshape(image.GetDirection(), (dimension, -1)) * image.GetSpacing())[:ndim, :ndim]
    affine[:ndim, 3] = image.GetOrigin()[:ndim]
    sides, array = (*image.GetSize(), 1)[2::-1], sitk.GetArrayFromImage(image)
    if dimension > 3:
        array = array.reshape(-1, *sides)
        timing = Timing.even(len(array), image.GetSpacing()[3], image.GetOrigin()[3])
    else:
        array = np.moveaxis(array.reshape(*sides, -1), -1, 0)
        timing = Timing.even(len(array))
    return Volume(array, FLIP_LPS @ affine, ndim, kind=kind, timing=timing if kind == "series" else None)


def image_of(volume: Volume) -> sitk.Image:
    vectors = len(volume.array) > 1
    array = np.moveaxis(volume.array, 0, -1) if vectors else volume.array[0]
    image = sitk.GetImageFromArray(array[0] if volume.ndim == 2 else array, isVector=vectors)
    origin, spacing, direction = volume.placement_in_itk()
    image.SetOrigin(origin.tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection(direction.ravel().tolist())
    return image


def write_picture(path: Path, volume: Volume) -> None:
    image = image_of(_as_picture(volume, path))
    try:
        sitk.WriteImage(image, name_for_itk(path), useCompression=True)
        sitk.ReadImage(str(path))  # ITK does not always notice a full disk
    except RuntimeError as error:
        raise unwritten(path) from error


def unwritten(path: Path) -> OSError:
    return OSError(errno.EIO, f"{path.name} could not be written; the disk may be full")


def _as_picture(volume: Volume, path: Path) -> Volume:
    if volume.array.shape[1] > 1 or volume.kind not in ("scalar", "colour"):
        raise InputError(f"{path}: PNG and TIFF take one grey or colour plane; write .nii.gz or .nrrd")
    array = volume.array
    if has_suffix(path, (".png",)) and array.dtype not in (np.uint8, np.uint16):
        is_lossless = array.min() >= 0 and array.max() < 2**16 and (array == array.round()).all()
        if not is_lossless:
            raise InputError(f"{path}: PNG holds whole numbers from 0 to 65535; write .tif, or round with --dtype")
        array = array.astype(np.min_scalar_type(int(array.max())))
    spacing = np.linalg.norm(volume.affine[:3, :2], axis=0)
    return Volume(array, FLIP_LPS @ np.diag([*spacing, 1, 1]), 2, kind=volume.kind)
