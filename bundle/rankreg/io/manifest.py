"""The record of which files in a folder rankreg wrote. No other file is ever replaced or deleted."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from rankreg.errors import InputError
from rankreg.io.atomic import write_text
from rankreg.io.paths import files_under

MANIFEST = ".rankreg-files.json"
# What only rankreg writes in the file that marks each kind of result.
_SIGNATURES = {
    "result.json": b'"rankreg"',
    "evaluation.json": b'"format"',
    "cohort.json": b'"format"',
    "run.json": b'"finished"',
    "metrics.csv": b"fixed,moving,correlation",
    "configs/metadata.json": b"Exported from a training run.",
    "configs/train.json": b"rankreg.training",
}


def read_manifest(folder: Path) -> set[str]:
    path = folder / MANIFEST
    if not path.exists():
        return set()
    try:
        files = [PurePosixPath(name) for name in json.loads(path.read_bytes())["files"]]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: this list of rankreg's own files is damaged; delete it") from error
    return {str(file) for file in files if not file.is_absolute() and ".." not in file.parts}


def manifest_text(files: Iterable[str]) -> str:
    return json.dumps({"format": 1, "files": sorted(files)}, indent=2) + "\n"


def add_to_manifest(folder: Path, files: Iterable[str]) -> None:
    write_text(folder / MANIFEST, manifest_text(read_manifest(folder).union(files)))


def drop_from_manifest(folder: Path, files: Iterable[str]) -> None:
    if (folder / MANIFEST).exists():
        write_text(folder / MANIFEST, manifest_text(read_manifest(folder).difference(files)))


def own_files(folder: Path, names: Sequence[str]) -> set[str]:
    """The files that rankreg wrote among `names`, or in them if they are folders. The last name marks the result."""
    listed = read_manifest(folder)
    if names[-1] not in listed:
        listed |= _told_by_marker(folder, names)
    wanted = set(names)
    return {file for file in listed if file in wanted or file.partition("/")[0] in wanted}


def _told_by_marker(folder: Path, names: Sequence[str]) -> set[str]:
    """The files of a result that has no manifest: one of version 0.3, or a copy without its hidden files."""
    marker = folder / names[-1]
    if names[-1] not in _SIGNATURES or not marker.is_file() or _SIGNATURES[names[-1]] not in marker.read_bytes():
        return set()
    files = {name for name in names if (folder / name).is_file()}
    stems = _stems_in(marker) if names[-1] == "result.json" else set()
    for name in names:
        inside = files_under(folder / name) if (folder / name).is_dir() else []
        for file in inside:
            is_slice = name == "registered" and file.suffix == ".dcm" and file.stem.isdigit()
            if is_slice or file.name.removesuffix(".nii.gz") in stems or file.name.startswith("events.out.tfevents."):
                files.add(file.relative_to(folder).as_posix())
    return files


def _stems_in(result: Path) -> set[str]:
    """What the files of a group's members, or of a segmentation's labels, are named after."""
    try:
        record = json.loads(result.read_bytes())
        return {*record.get("members", ()), "0", *(str(row["label"]) for row in record.get("volumes", ()))}
    except (ValueError, KeyError, TypeError, AttributeError):
        return set()
