"""Paths as users type them."""

import os
import re
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]
NIFTI_SUFFIXES = (".nii.gz", ".nii")
IMAGE_SUFFIXES = (*NIFTI_SUFFIXES, ".nrrd", ".mha")  # these keep an image's place in the world, and are written
PICTURE_SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg")
FREESURFER_SUFFIXES = (".mgz", ".mgh")
MATRIX_SUFFIXES = (".tfm", ".mat", ".txt")
LAYOUTS = ("btcv", "chaos", "mm-whs", "ms-cmrseg")  # of public data sets
_CHOICE = re.compile(r"\d+[a-z]*(\.\d+)?")


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def path_of(source: FilePath) -> Path:
    """With ~ expanded. `Path.expanduser` would fail on a file that is called ~name."""
    return Path(os.path.expanduser(source))  # noqa: PTH111


def has_suffix(path: FilePath, suffixes: tuple[str, ...]) -> bool:
    return str(path).lower().endswith(suffixes)


def name_of(source: Any, role: str) -> str:
    """How messages refer to an input."""
    return str(source) if is_path(source) else role


def split_choice(source: FilePath) -> tuple[Path, str | None]:
    """A path, and what follows @ in it: the number of a DICOM series, volume or structure, or a public set's name."""
    whole = path_of(source)
    path, _, choice = str(whole).rpartition("@")
    is_choice = bool(_CHOICE.fullmatch(choice)) or choice.lower() in LAYOUTS
    if path and is_choice and Path(path).exists() and not whole.exists():
        return Path(path), choice.lower()
    return whole, None


def files_under(path: Path) -> list[Path]:
    """The files of a folder and its subfolders, hidden ones aside; or `path` itself."""
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [
        file for file in found if file.is_file() and not any(part[0] == "." for part in file.relative_to(path).parts)
    ]
