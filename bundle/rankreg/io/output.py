"""A command's output folder: earlier results are protected, and new ones appear together."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rankreg.errors import InputError
from rankreg.io.files import FilePath, split_series


def check_output(folder: FilePath, names: Sequence[str], overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, a folder in which `names` cannot be written. The last name marks a finished result."""
    folder = Path(folder).expanduser()
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: a file, where the output folder should be")
    present = [folder / name for name in names if (folder / name).exists()]
    sources = {split_series(item)[0] for item in inputs if isinstance(item, str | Path)} if present else ()
    for source in (source for source in sources if source.exists()):
        if any(place.samefile(path) for place in (source, *source.resolve().parents) for path in present):
            raise InputError(f"{source}: this input would be replaced by a result; write elsewhere")
    for path in (path for path in present if path.is_dir() and not (folder / names[-1]).is_file()):
        raise InputError(f"{path}: this folder is in the way, and is no earlier result; write elsewhere")
    if present and not overwrite:
        raise InputError(f"{folder}: holds earlier results ({present[0].name}); write elsewhere, or pass --overwrite")


@contextlib.contextmanager
def staged_output(
    folder: FilePath, names: Sequence[str], overwrite: bool, inputs: Iterable[object] = ()
) -> Iterator[Path]:
    """Yield a scratch folder. If the block succeeds, its contents replace all of `names`, the last name last."""
    check_output(folder, names, overwrite, inputs)
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        for number, name in enumerate(reversed(names)):
            if (folder / name).exists():
                shutil.move(folder / name, Path(scratch, str(number)))
        for name in (name for name in names if (new / name).exists()):
            (folder / name).parent.mkdir(exist_ok=True)
            (new / name).replace(folder / name)
