"""The one reader and the one writer. SimpleITK is imported only for the formats that need it."""

import contextlib
import dataclasses
import importlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from rankreg.errors import InputError
from rankreg.io import nifti
from rankreg.io.atomic import replacing
from rankreg.io.volume import Volume, check_axes, check_size

NIFTI_SUFFIXES = (".nii.gz", ".nii")
IMAGE_SUFFIXES = (*NIFTI_SUFFIXES, ".nrrd", ".mha")
MATRIX_SUFFIXES = (".tfm", ".mat", ".txt")
_INFLATE_ERROR: Any = isal_zlib.error  # its stub declares an instance, not a class
FilePath = str | os.PathLike[str]


def has_suffix(path: FilePath, suffixes: tuple[str, ...]) -> bool:
    return str(path).lower().endswith(suffixes)


def name_of(source: Any, role: str) -> str:
    """How messages refer to an input."""
    return str(source) if isinstance(source, str | os.PathLike) else role


def split_series(source: FilePath) -> tuple[Path, str | None]:
    """A path, and the number in FOLDER@N that chooses one of several DICOM series."""
    path = Path(source).expanduser()
    folder, _, number = str(path).rpartition("@")
    return (
        (Path(folder), number)
        if folder and number.isdigit() and Path(folder).is_dir() and not path.exists()
        else (path, None)
    )


def read_volume(source: Any, role: str = "image", vectors: bool = False) -> Volume:
    """Read a file, a folder of DICOM slices, or a nibabel, SimpleITK or MONAI image."""
    name = name_of(source, role)
    if isinstance(source, str | os.PathLike):
        path, number = split_series(source)
        with reading(path):
            if is_dicom(path):
                volume = _module("dicom").read(path, vectors, number)
            else:
                volume = (nifti if has_suffix(path, NIFTI_SUFFIXES) else _module()).read(path, vectors)
    elif isinstance(source, SpatialImage):
        volume = nifti.from_nibabel(source, name, vectors)
    elif hasattr(source, "GetDirection"):
        volume = _module().from_itk(source, name, vectors)
    elif hasattr(source, "meta") and hasattr(source, "affine"):
        volume = _from_monai(source, name)
    else:
        raise InputError(f"{role}: give a path, or a nibabel, SimpleITK or MONAI image, not {type(source).__name__}")
    return _checked(volume, name)


def read_series(source: Any) -> list[Volume]:
    """Each volume of a 4-D NIfTI, NRRD or MetaImage series. Any other image is a series of one."""
    name, volumes = name_of(source, "series"), []
    if isinstance(source, str | os.PathLike) and has_suffix(source, IMAGE_SUFFIXES):
        with reading(source) as path:
            volumes = (nifti if has_suffix(path, NIFTI_SUFFIXES) else _module()).series(path, name)
    elif isinstance(source, SpatialImage) or hasattr(source, "GetDirection"):
        volumes = (nifti if isinstance(source, SpatialImage) else _module()).series(source, name)
    return [_checked(volume, name) for volume in volumes] or [read_volume(source)]


def _checked(volume: Volume, name: str) -> Volume:
    check_axes(volume.affine[:3, : volume.ndim], name)
    if not np.isfinite(volume.affine).all():
        raise InputError(f"{name}: its header gives no valid origin")
    return volume


def files_under(path: Path) -> list[Path]:
    """The files of a folder and its subfolders, hidden ones aside; or `path` itself."""
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [
        file for file in found if file.is_file() and not any(part[0] == "." for part in file.relative_to(path).parts)
    ]


def is_dicom(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return has_suffix(path, (".dcm",)) or file.read(132)[128:] == b"DICM"


def dicom_files(source: FilePath) -> list[Path]:
    """The files of a series, in the order of its slices."""
    path, number = split_series(source)
    if not (path.exists() and is_dicom(path)):
        raise InputError(f"{source}: DICOM output needs a DICOM series to refer to")
    return _module("dicom").series_files(path, number)


def write_dicom_segmentation(path: FilePath, labels: Volume, series: FilePath) -> None:
    _module("dicom_writer").write_segmentation(Path(path), labels, dicom_files(series))


def write_volume(path: FilePath, volume: Volume) -> None:
    if not has_suffix(path, IMAGE_SUFFIXES):
        raise InputError(f"{path}: images are written as {', '.join(IMAGE_SUFFIXES)}")
    with replacing(path) as partial:
        (nifti if has_suffix(path, NIFTI_SUFFIXES) else _module()).write(partial, volume)


def read_field(path: FilePath) -> Volume:
    """A displacement field of ITK or ANTs, with three RAS components."""
    return _in_ras(read_volume(path, vectors=True), path)


def _in_ras(volume: Volume, path: FilePath) -> Volume:
    vectors = np.zeros((3, *volume.array.shape[1:]), np.float32)
    vectors[: volume.ndim] = volume.array
    vectors[:2] *= -1
    if not np.isfinite(vectors).all():
        raise InputError(f"{path}: the field holds NaN or infinite values")
    return dataclasses.replace(volume, array=vectors)


def write_field(path: FilePath, volume: Volume) -> None:
    """Write RAS displacements as ITK does. The array is used up: a copy of a large field would double the memory."""
    np.negative(volume.array[:2], out=volume.array[:2])
    write_volume(path, dataclasses.replace(volume, array=volume.array[: volume.ndim]))


def read_itk_transform(source: FilePath, grid: Volume | None) -> np.ndarray | Volume:
    """An ITK transform file: a matrix in RAS if it is linear, or else a field, on its own grid or on `grid`."""
    with reading(source) as path:
        stored = _module().read_transform(path, grid)
    return _in_ras(stored, source) if isinstance(stored, Volume) else stored


def write_matrix(path: FilePath, matrix: np.ndarray, ndim: int) -> None:
    with replacing(path) as partial:
        _module().write_matrix(partial, matrix, ndim)


def _module(module: str = "itk") -> Any:
    return importlib.import_module(f"rankreg.io.{module}")


@contextlib.contextmanager
def reading(source: FilePath) -> Iterator[Path]:
    """Turn each way in which a file fails to open into one message that names it."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}: the file is empty")
    try:
        yield path
    except InputError:
        raise
    except (
        OSError,
        EOFError,
        OverflowError,
        ValueError,
        RuntimeError,
        zlib.error,
        _INFLATE_ERROR,
        ImageFileError,
        HeaderDataError,
    ) as error:
        cause = str(error).strip().splitlines()[-1 if isinstance(error, RuntimeError) else 0]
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
