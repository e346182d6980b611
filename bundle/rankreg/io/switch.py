"""Replaces many files of a folder in one step, so that a kill at any moment leaves all the old ones or all the new.

A file system renames one thing at a time. So each name first becomes a link to STAGE/current/NAME, while `current`
points to the old files. One rename points it to the new ones. Then the files take the places of their links.
On a drive without links the new files are moved in one by one, and the next run completes a move that was stopped.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

STAGE = ".partial-results"
_NAMES = "names.json"


def begin(folder: Path) -> Path:
    """A private folder to write the new files in."""
    (folder / STAGE).mkdir(0o700)
    new = folder / STAGE / "new"
    new.mkdir()
    return new


def commit(folder: Path, written: Sequence[str], outdated: Sequence[str]) -> None:
    """Make the `written` files the folder's, and drop the `outdated` ones. `settle` must follow."""
    stage, names = folder / STAGE, [*outdated, *written]
    (stage / _NAMES).write_text(json.dumps(names))
    for parent in {(folder / name).parent for name in written}:
        parent.mkdir(parents=True, exist_ok=True)
    if _link_old_files(folder, names):
        for name in names:
            target = os.path.relpath(stage / "current" / name, (folder / name).parent)
            _replace_by_link(folder / name, target, stage)
        _replace_by_link(stage / "current", "new", stage)
    else:
        (stage / "new").rename(stage / "current")
        for name in outdated:
            (folder / name).unlink()


def settle(folder: Path) -> None:
    """Put the current files, old or new, in their places, and clear the stage. Safe to stop and to repeat."""
    stage = folder / STAGE
    if not stage.exists():
        return
    if (stage / "current").exists():
        for name in json.loads((stage / _NAMES).read_bytes()):
            place, file = folder / name, stage / "current" / name
            if file.exists():
                file.replace(place)
            elif place.is_symlink() and not place.exists():
                place.unlink()
            if not place.exists() and place.parent != folder:
                with contextlib.suppress(OSError):
                    place.parent.rmdir()  # if that was its last file
        (stage / "current").rename(stage / "settled")
    shutil.rmtree(stage)


def _link_old_files(folder: Path, names: Sequence[str]) -> bool:
    """False if the drive has no links."""
    old = folder / STAGE / "old"
    try:
        old.mkdir()
        for name in names:
            if (folder / name).exists():
                (old / name).parent.mkdir(parents=True, exist_ok=True)
                (old / name).hardlink_to((folder / name).resolve())
        (folder / STAGE / "current").symlink_to("old", target_is_directory=True)
    except OSError:
        return False
    return True


def _replace_by_link(path: Path, target: str, stage: Path) -> None:
    link = stage / "link"
    link.symlink_to(target)
    link.replace(path)
