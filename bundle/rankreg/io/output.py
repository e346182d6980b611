"""A command's output folder: earlier results are protected, and new ones appear together."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rankreg.errors import InputError
from rankreg.io.files import FilePath


class OutputFolder:
    """Checks at once that `names` can be written in `folder`, and writes nothing until `staged`."""

    def __init__(self, folder: FilePath, names: Sequence[str], overwrite: bool, inputs: Iterable[object] = ()) -> None:
        self.folder, self.names = Path(folder).expanduser(), names
        nearest = next(path for path in (self.folder, *self.folder.absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest}: a file, where the output folder should be")
        present = [self.folder / name for name in names if (self.folder / name).exists()]
        for source in (Path(item).expanduser() for item in inputs if isinstance(item, str | Path)):
            places = [source, *source.resolve().parents] if present and source.exists() else []
            if any(place.samefile(path) for place in places for path in present):
                raise InputError(f"{source}: this input would be replaced by a result; choose another output folder")
        if present and not overwrite:
            raise InputError(
                f"{self.folder}: holds earlier results ({present[0].name}); write elsewhere, or pass --overwrite"
            )

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield a scratch folder. If the block succeeds, its files replace all of `names`, the last name last."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.folder) as scratch:
            yield Path(scratch)
            (self.folder / self.names[-1]).unlink(missing_ok=True)
            for name in self.names:
                if (self.folder / name).is_dir():
                    shutil.rmtree(self.folder / name)
                if Path(scratch, name).exists():
                    Path(scratch, name).replace(self.folder / name)
                else:
                    (self.folder / name).unlink(missing_ok=True)
