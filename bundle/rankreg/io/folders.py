"""Data folders: `images/` and `labels/` with matching names, or the Decathlon's `imagesTr/` and `labelsTr/`."""

from pathlib import Path

from rankreg.errors import InputError
from rankreg.io.files import IMAGE_SUFFIXES, FilePath, has_suffix

_SUFFIXES = (".seg.nrrd", *IMAGE_SUFFIXES, ".nhdr", ".mhd")


def case_name(path: FilePath) -> str:
    """A file's name without its image suffix."""
    name = Path(path).name
    return next((name[: -len(suffix)] for suffix in _SUFFIXES if has_suffix(name, (suffix,))), name)


def list_cases(folder: FilePath) -> dict[str, tuple[Path, Path | None]]:
    """Each scan's image and, if it has one, label map, by name. A folder of nothing but scans works too."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    ending = "Tr" if (folder / "imagesTr").is_dir() else ""
    images = _scans(folder / f"images{ending}") or _scans(folder)
    if not images:
        raise InputError(f"{folder}: holds no scans; put {', '.join(IMAGE_SUFFIXES)} files in its images/ folder")
    labels = _scans(folder / f"labels{ending}")
    if stray := sorted(labels.keys() - images.keys()):
        raise InputError(f"{labels[stray[0]]}: no image has this name; images and labels are matched by name")
    return {name: (path, labels.get(name)) for name, path in images.items()}


def _scans(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if has_suffix(path, _SUFFIXES) and found.setdefault(case_name(path), path) != path:
            raise InputError(f"{path} and {found[case_name(path)].name} have the same name; keep one")
    return found
