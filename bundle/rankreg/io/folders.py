"""Data folders: our own layout, the Decathlon's, and those in which the papers' public sets are handed out.

A public set's layout is used when it is named, as in FOLDER@ms-cmrseg, or when the folder can be nothing else.
"""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import PIL.Image

from rankreg.errors import InputError
from rankreg.io.files import dicom_files, is_dicom, read_volume
from rankreg.io.label_values import looks_like_labels
from rankreg.io.paths import (
    FREESURFER_SUFFIXES,
    IMAGE_SUFFIXES,
    LAYOUTS,
    PICTURE_SUFFIXES,
    FilePath,
    files_under,
    has_suffix,
    path_of,
    split_choice,
)
from rankreg.io.volume import Volume

_SUFFIXES = (".seg.nrrd", ".seq.nrrd", *IMAGE_SUFFIXES, ".nhdr", ".mhd", *FREESURFER_SUFFIXES)
_LABEL_WORDS = r"(?:[ad]?segs?|segmentations?|labels?|labelmap|(?:brain)?mask|gt|truth|manual|roi|aparc|wmparc)"
_LABEL_WORD = re.compile(rf"(?<![a-z]){_LABEL_WORDS}(?![a-z])", re.IGNORECASE)
_IMAGE_WORD = re.compile(r"(?<![a-z])(?:image|img)(?![a-z])", re.IGNORECASE)
_CHAOS_GREYS = 63  # its organs are drawn in greys of 63, 126, 189 and 252


def _labels_as_stored(case: "Case") -> Volume:
    return read_volume(case.labels)


@dataclasses.dataclass(frozen=True)
class Case:
    image: Path
    labels: Path | None = None
    reader: Callable[["Case"], Volume] = _labels_as_stored

    def read_labels(self) -> Volume:
        return self.reader(self)


def case_name(path: FilePath) -> str:
    """A file's name without its image suffix."""
    name = Path(path).name
    suffix = next((suffix for suffix in (*_SUFFIXES, *PICTURE_SUFFIXES) if has_suffix(name, (suffix,))), "")
    return name[: len(name) - len(suffix)]


def list_cases(source: FilePath) -> dict[str, Case]:
    """Each scan, with its label map if it has one, by name."""
    folder, layout = split_choice(source)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if layout in LAYOUTS:
        cases = dict(zip(LAYOUTS, (_btcv, _chaos, _mm_whs, _ms_cmrseg), strict=True))[layout](folder)
        if not cases:
            raise InputError(f"{folder}: holds no scans in the layout of {layout.upper()}")
        return cases
    cases = _matching_folders(folder) or _unmistakable(folder) or _side_by_side(_scans(folder))
    if not cases:
        raise InputError(f"{folder}: holds no scans; put {', '.join(IMAGE_SUFFIXES)} files in its images/ folder")
    return cases


def holds_cases(source: FilePath) -> bool:
    """Whether this is a folder of scans, and not a file or one DICOM series."""
    folder, choice = split_choice(source)
    if choice:
        return choice in LAYOUTS
    return any(_scans(folder / part) for part in ("", "images", "imagesTr", "img")) or bool(_chaos(folder))


def label_files(path: FilePath) -> dict[str, Path]:
    """The label maps of a folder by name: files in it or in its labels/, or the results of a cohort."""
    folder = path_of(path)
    results = {unquote(file.parent.name): file for file in sorted(folder.glob("cases/[!.]*/*labels.nii.gz"))}
    found = results or _scans(folder / "labels") or _scans(folder / "labelsTr") or _scans(folder)
    if not found:
        raise InputError(f"{folder}: not a folder of label maps")
    return found


def _matching_folders(folder: Path) -> dict[str, Case]:
    ending = "Tr" if (folder / "imagesTr").is_dir() else ""
    images, labels = _scans(folder / f"images{ending}"), _scans(folder / f"labels{ending}")
    if not images:
        return {}
    named = {name: path for name, path in images.items() if name in labels}
    others = _side_by_side({name: path for name, path in images.items() if name not in labels})
    return dict(sorted((_matched(named, labels) | others).items(), key=lambda item: item[1].image))


def _side_by_side(files: Mapping[str, Path]) -> dict[str, Case]:
    """Scans, among which label maps may lie: case1_seg belongs to case1, or to case1_image."""
    labels = {name: path for name, path in files.items() if _is_label_map(name, path)}
    scans = {name: path for name, path in files.items() if name not in labels}
    owners = {_without(_IMAGE_WORD, name): name for name in scans} | {name: name for name in scans}
    found: dict[str, list[Path]] = {}
    for name, path in labels.items():
        found.setdefault(owners.get(_without(_LABEL_WORD, name), ""), []).append(path)
    for owner, paths in found.items():
        if not owner or len(paths) > 1:
            _say_left_out(tuple(paths))
    paired = {owner: paths[0] for owner, paths in found.items() if len(paths) == 1}
    return {name: Case(path, paired.get(name)) for name, path in scans.items()}


def _without(word: re.Pattern[str], name: str) -> str:
    return re.sub(r"([_.-])[_.-]", r"\1", word.sub("", name)).strip("_.- ")


def _is_label_map(name: str, path: Path) -> bool:
    """By its name and its values together: a scan may be called T1_brainmask."""
    return path.is_file() and bool(_LABEL_WORD.search(name)) and _holds_labels(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=2**16)
def _holds_labels(path: Path, modified: int) -> bool:
    volume = read_volume(path, wanted="anything")
    return bool(volume.names or volume.segments) or not volume.array.any() or looks_like_labels(volume.array[0])


@functools.lru_cache(maxsize=256)  # once, however often the folder is listed
def _say_left_out(paths: tuple[Path, ...]) -> None:
    more = f" and {len(paths) - 1} more" * (len(paths) > 1)
    logging.getLogger("rankreg").warning(f"{paths[0]}{more}: left out, as label maps that match no one scan by name")


def _unmistakable(folder: Path) -> dict[str, Case]:
    names = _scans(folder)
    if names and all(re.fullmatch(r"(ct|mr)_(train|test)_\d{4}_(image|label)", name) for name in names):
        return _mm_whs(folder)
    return {} if names else _btcv(folder) or _chaos(folder)


def _btcv(folder: Path) -> dict[str, Case]:
    """img/img0001.nii.gz and label/label0001.nii.gz."""
    images, labels = (
        {n.removeprefix(part): path for n, path in _scans(folder / part).items()} for part in ("img", "label")
    )
    return _matched(images, labels) if images else {}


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


def _matched(images: Mapping[str, Path], labels: Mapping[str, Path]) -> dict[str, Case]:
    if stray := sorted(labels.keys() - images.keys()):
        raise InputError(f"{labels[stray[0]]}: no image has this name; images and labels are matched by name")
    return {name: Case(path, labels.get(name)) for name, path in images.items()}


def _scans(folder: Path) -> dict[str, Path]:
    """By name. Pictures count only where there are no other scans: beside those, they are screenshots."""
    entries = sorted(folder.glob("[!.]*"))
    paths = [path for path in entries if has_suffix(path, _SUFFIXES) or _is_series(path)]
    pictures = [path for path in entries if has_suffix(path, PICTURE_SUFFIXES)]
    if not paths and pictures and not any(is_dicom(path) for path in entries if path.is_file()):
        paths = pictures
    found: dict[str, Path] = {}
    for path in paths:
        name = case_name(path)
        if has_suffix(path, (".seg.nrrd",)) and any(case_name(other) == name for other in paths if other != path):
            name += "_seg"  # Slicer saves a scan and its segments under one name
        if found.setdefault(name, path) != path:
            raise InputError(f"{path} and {found[name].name} have the same name; keep one")
    return found


def _is_series(path: Path) -> bool:
    return path.parent.name in ("images", "imagesTr") and path.is_dir() and any(map(is_dicom, files_under(path)[:9]))
