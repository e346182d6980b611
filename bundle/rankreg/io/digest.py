"""What identifies an input: its SHA-256, and a cheaper stamp that changes whenever it does."""

import functools
import glob
import hashlib
from pathlib import Path

from rankreg.io.folders import holds_cases, list_cases
from rankreg.io.matrices import TransformFile
from rankreg.io.paths import FilePath, files_under, has_suffix, split_choice


def stamp(source: FilePath) -> str | None:
    """From paths, sizes and times of change. None if there is no such file or folder."""
    states = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in _files(source)]
    return hashlib.sha256(repr([str(source), states]).encode()).hexdigest() if states else None


def sha256(source: FilePath) -> str | None:
    """Of a file; for a folder, of its scans' hashes in order of name."""
    return _sha256(str(source), stamp(source))


@functools.lru_cache(maxsize=256)
def _sha256(source: str, stamp: str | None) -> str | None:
    parts = [choice] if (choice := split_choice(source)[1]) else []
    for path in _files(source):
        with path.open("rb") as file:
            parts.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashlib.sha256("".join(parts).encode()).hexdigest() if len(parts) > 1 else next(iter(parts), None)


def _files(source: FilePath) -> list[Path]:
    path = split_choice(TransformFile.parse(source).path)[0].absolute()
    if path.is_dir() and holds_cases(source):  # results may lie beside a data folder's scans
        parts = [part for case in list_cases(source).values() for part in (case.image, case.labels) if part]
        return [file for part in parts for file in _files(part)]
    if has_suffix(path, (".mhd", ".nhdr", ".hdr", ".img")):  # the header and the voxels are two files
        return sorted(path.parent.glob(f"{glob.escape(path.stem)}.*"))
    return files_under(path)
