"""The one reader and the one writer. SimpleITK and pydicom are imported only for the formats that need them."""

import contextlib
import dataclasses
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.freesurfer.mghformat import MGHError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from rankreg.errors import InputError
from rankreg.io import metaimage, nifti, nrrd
from rankreg.io.atomic import replacing
from rankreg.io.paths import (
    FREESURFER_SUFFIXES,
    IMAGE_SUFFIXES,
    NIFTI_SUFFIXES,
    FilePath,
    has_suffix,
    is_path,
    name_of,
    path_of,
    split_choice,
)
from rankreg.io.volume import Volume, Wanted, check_axes, check_size

WRITTEN_SUFFIXES = (*IMAGE_SUFFIXES, ".png", ".tif", ".tiff")
_INFLATE_ERROR: Any = isal_zlib.error  # its stub declares an instance, not a class
_DAMAGE = (OSError, EOFError, OverflowError, ValueError, KeyError, RuntimeError, zlib.error, _INFLATE_ERROR)


def read_volume(source: Any, role: str = "image", wanted: Wanted = "image") -> Volume:
    """Read a file, a folder of DICOM slices, or a nibabel, SimpleITK or MONAI image."""
    name = name_of(source, role)
    if is_path(source):
        path, choice = split_choice(source)
        with reading(path):
            volume = _read_file(path, choice, wanted)
    elif isinstance(source, SpatialImage):
        volume = nifti.from_nibabel(source, name, wanted)
    elif hasattr(source, "GetDirection"):
        from rankreg.io import itk

        volume = itk.from_itk(source, name, wanted)
    elif hasattr(source, "meta") and hasattr(source, "affine"):
        volume = _from_monai(source, name)
    else:
        raise InputError(f"{role}: give a path, or a nibabel, SimpleITK or MONAI image, not {type(source).__name__}")
    check_axes(volume.affine[:3, : volume.ndim], name)
    if not np.isfinite(volume.affine).all():
        raise InputError(f"{name}: its header gives no valid origin")
    return volume


def _read_file(path: Path, choice: str | None, wanted: Wanted) -> Volume:
    if is_dicom(path):
        from rankreg.io.dicom import reader

        return reader.read(path, choice, wanted)
    if choice is not None:
        raise InputError(f"{path}: @{choice} chooses among DICOM series, and this is no DICOM")
    if has_suffix(path, (*NIFTI_SUFFIXES, *FREESURFER_SUFFIXES)):
        return nifti.read(path, wanted)
    from rankreg.io import itk

    return itk.read(path, wanted)


def is_dicom(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return has_suffix(path, (".dcm",)) or file.read(132)[128:] == b"DICM"


def names_dicom(source: Any) -> bool:
    """Whether an input of any kind is the path of a DICOM file or folder."""
    return is_path(source) and split_choice(source)[0].exists() and is_dicom(split_choice(source)[0])


def dicom_files(source: FilePath) -> list[Path]:
    """The files of a series, in the order of its slices."""
    if not names_dicom(source):
        raise InputError(f"{source}: DICOM output needs a DICOM series to refer to")
    from rankreg.io.dicom.series import chosen_volumes

    return list(dict.fromkeys(frame.path for frame in chosen_volumes(*split_choice(source), "image")[0]))


def check_image_suffix(path: FilePath) -> None:
    if not has_suffix(path, WRITTEN_SUFFIXES):
        raise InputError(f"{path}: images are written as {', '.join(WRITTEN_SUFFIXES)}")


def write_volume(path: FilePath, volume: Volume) -> None:
    check_image_suffix(path)
    with replacing(path) as partial:
        if has_suffix(path, NIFTI_SUFFIXES):
            nifti.write(partial, volume)
        elif has_suffix(path, (".nrrd",)):
            nrrd.write(partial, volume)
        elif has_suffix(path, (".mha",)):
            metaimage.write(partial, volume)
        else:
            from rankreg.io import itk

            itk.write_picture(partial, volume)


def read_field(path: FilePath) -> Volume:
    """A displacement field of ITK or ANTs, with three RAS components."""
    return field_in_ras(read_volume(path, wanted="field"), path)


def field_in_ras(volume: Volume, name: FilePath) -> Volume:
    """The array is used up, as in `field_in_lps`."""
    if not volume.is_rectangular:
        raise InputError(f"{name}: its grid is sheared, and a field needs a rectangular one")
    vectors = np.require(volume.array, np.float32, ["C", "W"])
    if volume.ndim == 2:
        vectors = np.concatenate([vectors, np.zeros_like(vectors[:1])])
    vectors[:2] *= -1
    if not np.isfinite([vectors.min(), vectors.max()]).all():
        raise InputError(f"{name}: the field holds NaN or infinite values")
    return dataclasses.replace(volume, array=vectors)


def field_in_lps(volume: Volume) -> Volume:
    """RAS displacements as ITK holds them. The array is used up: a copy of a large field would double the memory."""
    np.negative(volume.array[:2], out=volume.array[:2])
    return dataclasses.replace(volume, array=volume.array[: volume.ndim], kind="vectors")


@contextlib.contextmanager
def reading(source: FilePath) -> Iterator[Path]:
    """Turn each way in which a file fails to open into one message that names it."""
    path = path_of(source)
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}: the file is empty")
    try:
        yield path
    except InputError:
        raise
    except (*_DAMAGE, ImageFileError, HeaderDataError, MGHError) as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = lines[-1 if isinstance(error, RuntimeError) else 0]
        raise InputError(f"{path}: cannot be read; it is cut short, damaged or of another format ({cause})") from error


def _from_monai(tensor: Any, name: str) -> Volume:
    array, given = tensor.detach().cpu().numpy(), tensor.affine.cpu().numpy()
    if array.ndim == 4 or (array.ndim == 3 and len(array) == 1):  # channel first
        array = np.moveaxis(array, 0, -1) if len(array) > 1 else array[0]
    check_size(array.shape, name)
    affine, sides = np.eye(4), len(given) - 1
    affine[:sides, :sides], affine[:sides, 3] = given[:-1, :-1], given[:-1, -1]
    if tensor.meta.get("space") == "LPS":
        affine[:2] *= -1
    return Volume(array.T.reshape(1, *(*array.shape, 1)[2::-1]), affine, array.ndim)
