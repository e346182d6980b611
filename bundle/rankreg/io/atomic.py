"""One file, written whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rankreg.io.paths import FilePath, path_of


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield the same name in a private folder beside `path`. That file takes its place if the block succeeds."""
    path = path_of(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent, ignore_cleanup_errors=True) as scratch:
        new = Path(scratch, path.name)
        yield new
        copy_permissions(path, new)
        new.replace(path)


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the group and the mode of the file that it will replace, if there is one."""
    if not old.exists():
        return
    if hasattr(os, "chown"):
        with contextlib.suppress(PermissionError):  # only a group's members may give a file to it
            os.chown(new, -1, old.stat().st_gid)
    with contextlib.suppress(PermissionError):  # some drives have no modes
        shutil.copymode(old, new)


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")
