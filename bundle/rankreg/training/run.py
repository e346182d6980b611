"""The output folder of a training run."""

import datetime
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from rankreg.errors import InputError
from rankreg.io.atomic import write_text
from rankreg.networks.checkpoint import MODEL_FILE
from rankreg.training.options import flag

RUNS = Path("runs")
RECORD = "run.json"
_WRITTEN = (MODEL_FILE, "resume.pt", "log.csv", "tensorboard", "report.html", RECORD)
_DERIVED = ("evaluation", "inference")  # they would pass for the new model's


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return record | {key: record[key] for key in ("finished", "settings")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: holds no readable training run ({RECORD})") from error


class Run:
    """Decides whether a run is new or resumed, and refuses to replace another. Nothing is written before `begin`."""

    def __init__(self, output_dir: Path | None, settings: dict[str, Any], overwrite: bool = False) -> None:
        self.settings = json.loads(json.dumps(settings, default=_as_text))
        self.folder, self._named = output_dir or RUNS, output_dir is not None
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder}: a file, where the output folder should be")
        occupied = self._named and any((self.folder / name).exists() for name in _WRITTEN)
        obstacle = self._obstacle() if occupied else None
        # The command that was stopped may have had --overwrite in it. Given again, it must still resume.
        self.resumes = occupied and obstacle is None
        if not flag("overwrite", overwrite) and obstacle:
            raise InputError(f"{self.folder}: holds {obstacle}; choose another --output_dir, or pass --overwrite")

    def _obstacle(self) -> str | None:
        """Why the run in the folder cannot be resumed."""
        if not (self.folder / RECORD).exists() or (record := read_record(self.folder))["finished"]:
            return "earlier results"
        changed = [
            f"{key} ({record['settings'][key]})"[:200]
            for key, value in self.settings.items()
            if record["settings"].get(key, value) != value
        ]
        return f"an unfinished run with another {', '.join(changed)}" if changed else None

    def begin(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self._named:
            self.folder = (
                RUNS / Path(tempfile.mkdtemp(prefix=f"{datetime.datetime.now():%Y%m%d-%H%M%S}-", dir=RUNS)).name
            )
        replaced = (*_WRITTEN, *_DERIVED) if (self.folder / RECORD).exists() else _WRITTEN
        for path in (self.folder / name for name in replaced if not self.resumes):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        for path in (*self.folder.glob(".partial-*"), *self.folder.glob("models/.partial-*")):  # left by a kill
            path.unlink() if path.is_file() else None
        self._record(finished=False)

    def finish(self, **results: Any) -> None:
        self._record(finished=True, **results)
        (self.folder / "resume.pt").unlink(missing_ok=True)

    def _record(self, **state: Any) -> None:
        write_text(self.folder / RECORD, json.dumps({"format": 1, **state, "settings": self.settings}, indent=2))


def _as_text(value: Any) -> str:
    return str(value.resolve()) if isinstance(value, Path) else " ".join(repr(value).split())
