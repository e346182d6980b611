"""Data folders: our own layout, the Decathlon's, and those in which the papers' public sets are handed out."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import PIL.Image

from rankreg.errors import InputError
from rankreg.io.files import IMAGE_SUFFIXES, FilePath, dicom_files, files_under, has_suffix, is_dicom, read_volume
from rankreg.io.volume import Volume

_SUFFIXES = (".seg.nrrd", *IMAGE_SUFFIXES, ".nhdr", ".mhd")
_CHAOS_GREYS = 63  # its organs are drawn in greys of 63, 126, 189 and 252


@dataclasses.dataclass(frozen=True)
class Case:
    image: Path
    labels: Path | None = None
    reader: Callable[["Case"], Volume] = lambda case: read_volume(case.labels)

    def read_labels(self) -> Volume:
        return self.reader(self)


def case_name(path: FilePath) -> str:
    """A file's name without its image suffix."""
    name = Path(path).name
    return next((name[: -len(suffix)] for suffix in _SUFFIXES if has_suffix(name, (suffix,))), name)


def list_cases(folder: FilePath) -> dict[str, Case]:
    """Each scan, with its label map if it has one, by name. The layout is told from the folder's contents."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    for layout in (_matching_folders, _btcv, _chaos, _mm_whs, _ms_cmrseg, _scans_alone):
        if cases := layout(folder):
            return cases
    raise InputError(f"{folder}: holds no scans; put {', '.join(IMAGE_SUFFIXES)} files in its images/ folder")


def holds_cases(path: FilePath) -> bool:
    """Whether this is a folder of scans, and not a file or one DICOM series."""
    folder = Path(path).expanduser()
    return any(_scans(folder / part) for part in ("", "images", "imagesTr", "img"))


def label_files(path: FilePath) -> dict[str, Path]:
    """The label maps of a folder by name: files in it or in its labels/, or the results of a cohort."""
    folder = Path(path).expanduser()
    results = {unquote(file.parent.name): file for file in sorted(folder.glob("cases/[!.]*/*labels.nii.gz"))}
    found = results or _scans(folder / "labels") or _scans(folder / "labelsTr") or _scans(folder)
    if not found:
        raise InputError(f"{folder}: not a folder of label maps")
    return found


def _matching_folders(folder: Path) -> dict[str, Case]:
    ending = "Tr" if (folder / "imagesTr").is_dir() else ""
    return _matched(_scans(folder / f"images{ending}"), _scans(folder / f"labels{ending}"))


def _btcv(folder: Path) -> dict[str, Case]:
    """img/img0001.nii.gz and label/label0001.nii.gz."""
    images, labels = (
        {n.removeprefix(part): path for n, path in _scans(folder / part).items()} for part in ("img", "label")
    )
    return _matched(images, labels)


def _mm_whs(folder: Path) -> dict[str, Case]:
    """ct_train_1001_image.nii.gz and ct_train_1001_label.nii.gz, side by side."""
    scans = _scans(folder)
    images, labels = (
        {n.removesuffix(end): path for n, path in scans.items() if n.endswith(end)} for end in ("_image", "_label")
    )
    return _matched(images, labels)


def _ms_cmrseg(folder: Path) -> dict[str, Case]:
    """patient1_LGE.nii.gz, with patient1_LGE_manual.nii.gz beside it or in a folder beside its own."""
    scans = {name: path for name, path in _scans(folder).items() if re.fullmatch(r"patient\d+_(C0|LGE|T2)", name)}
    folders = [folder, *sorted(folder.resolve().parent.glob("*/"))] if scans else []
    labels = {
        n.removesuffix("_manual"): p for each in folders[::-1] for n, p in _scans(each).items() if n.endswith("_manual")
    }
    return {name: Case(path, labels.get(name)) for name, path in scans.items()}


def _chaos(folder: Path) -> dict[str, Case]:
    """1/T2SPIR/DICOM_anon/*.dcm and 1/T2SPIR/Ground/*.png."""
    series = {path.parts[-3]: (path, path.with_name("Ground")) for path in sorted(folder.glob("*/T2SPIR/DICOM_anon"))}
    return {
        name: Case(path, ground if ground.is_dir() else None, _chaos_labels) for name, (path, ground) in series.items()
    }


def _chaos_labels(case: Case) -> Volume:
    """1 liver, 2 right kidney, 3 left kidney and 4 spleen: the kidneys as in BTCV."""
    image, planes = read_volume(case.image), []
    for file in dicom_files(case.image):
        picture = Path(str(case.labels), f"{file.stem}.png")
        if not picture.is_file():
            raise InputError(f"{picture}: no such file; each slice needs its labels")
        planes.append(np.asarray(PIL.Image.open(picture).convert("L")))
        if planes[-1].shape != image.array.shape[2:]:
            raise InputError(f"{picture}: its size is not that of its slice")
    return dataclasses.replace(image, array=np.round(np.stack(planes)[None] / _CHAOS_GREYS).astype(np.uint8))


def _scans_alone(folder: Path) -> dict[str, Case]:
    return _matched(_scans(folder), {})


def _matched(images: Mapping[str, Path], labels: Mapping[str, Path]) -> dict[str, Case]:
    if images and (stray := sorted(labels.keys() - images.keys())):
        raise InputError(f"{labels[stray[0]]}: no image has this name; images and labels are matched by name")
    return {name: Case(path, labels.get(name)) for name, path in images.items()}


def _scans(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        is_series = (
            folder.name in ("images", "imagesTr") and path.is_dir() and any(map(is_dicom, files_under(path)[:9]))
        )
        if (has_suffix(path, _SUFFIXES) or is_series) and found.setdefault(case_name(path), path) != path:
            raise InputError(f"{path} and {found[case_name(path)].name} have the same name; keep one")
    return found
