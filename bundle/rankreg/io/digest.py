"""What identifies an input: its SHA-256, and a cheaper stamp that changes whenever it does."""

import functools
import hashlib
from pathlib import Path

from rankreg.io.files import FilePath, split_series


def stamp(source: FilePath) -> str | None:
    """From sizes and times of change. None if there is no such file or folder."""
    states = [(file.stat().st_size, file.stat().st_mtime_ns) for file in _files(source)]
    return hashlib.sha256(repr(states).encode()).hexdigest() if states else None


def sha256(source: FilePath) -> str | None:
    """Of a file; for a folder, of its files' hashes in order of name."""
    return _sha256(tuple(file.absolute() for file in _files(source)), stamp(source))


@functools.lru_cache(maxsize=64)
def _sha256(files: tuple[Path, ...], stamp: str | None) -> str | None:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashlib.sha256("".join(digests).encode()).hexdigest() if len(digests) > 1 else next(iter(digests), None)


def _files(source: FilePath) -> list[Path]:
    path = split_series(source)[0]
    return [file for file in (sorted(path.rglob("[!.]*")) if path.is_dir() else [path]) if file.is_file()]
