"""Where a command writes: one command at a time, earlier results protected, and new ones appearing together.

`names` are the files and folders that a command may write. The last one marks a finished result.
"""

import contextlib
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rankreg.errors import InputError
from rankreg.io import switch
from rankreg.io.atomic import copy_permissions
from rankreg.io.lock import is_mine, locked
from rankreg.io.manifest import MANIFEST, manifest_text, own_files, read_manifest
from rankreg.io.matrices import TransformFile
from rankreg.io.paths import FilePath, is_path, path_of, split_choice

_LOCK = ".rankreg.lock"


def check_output(folder: FilePath, names: Sequence[str], overwrite: bool, inputs: Iterable[Any] = ()) -> None:
    """Refuse a folder in which `names` cannot be written."""
    folder = path_of(folder)
    _check_folder(folder)
    present = [name for name in names if (folder / name).exists()]
    if not present:
        return
    _check_inputs_survive([folder / name for name in present], inputs)
    own = own_files(folder, names)
    for name in present:
        if name not in own and ((folder / name).is_file() or names[-1] not in own):
            raise _in_the_way(folder / name)
    if not overwrite:
        raise InputError(f"{folder}: holds earlier results ({present[0]}); write elsewhere, or pass --overwrite")


@contextlib.contextmanager
def held(folder: FilePath) -> Iterator[Path]:
    """Keep other commands out of a folder, and clear what a killed one left. If it is new and stays empty, it goes."""
    folder = path_of(folder)
    lock = folder.resolve() / _LOCK
    if is_mine(lock):
        yield folder
        return
    with _created(folder), locked(lock, folder):
        switch.settle(folder)
        clear_partial(folder)
        yield folder


@contextlib.contextmanager
def claimed_output(
    folder: FilePath, names: Sequence[str], overwrite: bool, inputs: Iterable[Any] = ()
) -> Iterator[Path]:
    """Hold a folder and check it, before any work."""
    with held(folder) as place:
        check_output(place, names, overwrite, inputs)
        yield place


@contextlib.contextmanager
def staged_output(
    folder: FilePath, names: Sequence[str], overwrite: bool, inputs: Iterable[Any] = ()
) -> Iterator[Path]:
    """Yield a scratch folder. If the block succeeds, its files replace all that rankreg wrote as `names`, at once."""
    with claimed_output(folder, names, overwrite, inputs) as place:
        try:
            new = switch.begin(place)
            yield new
            _publish(new, place, names)
        finally:
            switch.settle(place)


@contextlib.contextmanager
def staged_file(path: FilePath, overwrite: bool, inputs: Iterable[Any] = ()) -> Iterator[Path]:
    """As `staged_output`, for one file that the user named. Other commands may write other files beside it."""
    path = path_of(path)
    scratch = path.absolute().parent / f".writing-{zlib.crc32(ascii(path.name).encode()):08x}"
    with _created(path.parent), locked(scratch.with_suffix(".lock"), path):
        if path.is_dir():
            raise InputError(f"{path}: a folder, where the output file should be")
        if path.exists():
            _check_inputs_survive([path], inputs)
            if not overwrite:
                raise InputError(f"{path}: exists; write elsewhere, or pass --overwrite")
        shutil.rmtree(scratch, ignore_errors=True)  # left by a kill
        try:
            scratch.mkdir(0o700)
            yield scratch / path.name
            copy_permissions(path, scratch / path.name)
            (scratch / path.name).replace(path)
        except InputError as error:  # a writer names the file that it was given
            raise InputError(str(error).replace(str(scratch / path.name), str(path))) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def clear_partial(folder: Path) -> None:
    """Delete the scratch files of a killed command, from a folder that this one holds."""
    for path in folder.glob(".partial-*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _publish(new: Path, folder: Path, names: Sequence[str]) -> None:
    own = own_files(folder, names)
    files = [file for file in sorted(new.rglob("*")) if file.is_file() and file.name != MANIFEST]
    written = sorted((file.relative_to(new).as_posix() for file in files), key=lambda name: name == names[-1])
    for name in written:
        if name not in own and (folder / name).exists():
            raise _in_the_way(folder / name)
        copy_permissions(folder / name, new / name)
    (new / MANIFEST).write_text(manifest_text((read_manifest(folder) - own).union(written)))
    outdated = sorted(name for name in own.difference(written) if (folder / name).is_file())
    switch.commit(folder, [MANIFEST, *written], outdated)


@contextlib.contextmanager
def _created(folder: Path) -> Iterator[None]:
    _check_folder(folder)
    missing = [path for path in (folder.absolute(), *folder.absolute().parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        with contextlib.suppress(OSError):  # one that is not empty stays
            for path in missing:
                path.rmdir()
        raise


def _check_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: a file, where the output folder should be")


def _check_inputs_survive(outputs: Sequence[Path], inputs: Iterable[Any]) -> None:
    doomed = {_identity(path) for path in outputs}
    for source in {split_choice(TransformFile.parse(item).path)[0] for item in inputs if is_path(item)}:
        if source.exists() and not doomed.isdisjoint(map(_identity, (source, *source.resolve().parents))):
            raise InputError(f"{source}: this input would be replaced by a result; write elsewhere")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _in_the_way(path: Path) -> InputError:
    return InputError(f"{path}: is in the way, and is no earlier result of rankreg's; move it, or write elsewhere")
