"""The output folder of a training run."""

import contextlib
import datetime
import json
import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import rankreg
from rankreg.errors import InputError
from rankreg.io.atomic import write_text
from rankreg.io.digest import sha256
from rankreg.io.manifest import drop_from_manifest, own_files
from rankreg.io.output import check_output, clear_partial, held, staged_output
from rankreg.networks.checkpoint import MODEL_FILE
from rankreg.training.cohort import Cohort
from rankreg.training.options import flag

RUNS = Path("runs")
RECORD = "run.json"
_WRITTEN = (MODEL_FILE.as_posix(), "resume.pt", "log.csv", "tensorboard", "report.html", RECORD)
_DERIVED = ("evaluation", "inference")
_RETRAINING = "retraining"


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return record | {key: record[key] for key in ("finished", "settings")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: holds no readable training run ({RECORD})") from error


class Run:
    """Decides whether a run is new or resumed, and refuses to replace another. Nothing is written before `begun`.

    A run that is to replace another works in the subfolder retraining/, and takes the other's place once it is done.
    """

    def __init__(
        self, output_dir: Path | None, settings: dict[str, Any], overwrite: bool = False, cohorts: Sequence[Cohort] = ()
    ) -> None:
        self.settings = json.loads(json.dumps(settings, default=_as_text))
        folders = [self.settings.get(name) for name in ("dataset_dir", "moving_dataset_dir")]
        self._scans = [sha256(folder) for folder in folders if folder]
        self._trained_on = sorted({digest for each in cohorts for digest in each.digests(each.training_names)})
        self.folder = self.working = output_dir or RUNS
        self._named, self._overwrite, self.resumes = output_dir is not None, flag("overwrite", overwrite), False
        self._versions = [rankreg.__version__]
        if self._named:
            self._look()

    def _look(self) -> None:
        """Find where the run works, and whether it goes on from there."""
        self.working, self.resumes = self.folder, False
        check_output(self.folder, _WRITTEN, overwrite=True)
        if not (self.folder / RECORD).exists():
            return
        obstacle = self._obstacle(self.folder)
        if obstacle is None:  # the command that was stopped may have had --overwrite in it, and must still resume
            self.resumes = True
            return
        self.working = self.folder / _RETRAINING
        check_output(self.working, _WRITTEN, overwrite=True)
        self.resumes = (self.working / RECORD).exists() and self._obstacle(self.working) is None
        if not self._overwrite and not self.resumes:
            raise InputError(f"{self.folder}: holds {obstacle}; choose another --output_dir, or pass --overwrite")

    def _obstacle(self, folder: Path) -> str | None:
        """Why the run in a folder cannot be resumed."""
        record = read_record(folder)
        if record["finished"]:
            return "earlier results"
        changed = [
            f"{key} ({record['settings'][key]})"[:200]
            for key, value in self.settings.items()
            if record["settings"].get(key, value) != value
        ]
        if changed:
            return f"an unfinished run with another {', '.join(changed)}"
        if record.get("scans_sha256", self._scans) != self._scans:
            return "an unfinished run whose scans have changed since it began"
        return None

    @contextlib.contextmanager
    def begun(self) -> Iterator[None]:
        """Hold the folder for as long as the run lasts."""
        if not self._named:
            RUNS.mkdir(exist_ok=True)
            self.folder = RUNS / Path(tempfile.mkdtemp(prefix=f"{_now()}-", dir=RUNS)).name
        with held(self.folder):
            self._look()  # again, as another run may have ended here meanwhile
            if self.resumes:
                self._note_versions()
            else:
                _discard(self.working)
            for folder in (self.working, self.working / MODEL_FILE.parent):
                clear_partial(folder)
            self._record(self.working, finished=False)
            yield

    def _note_versions(self) -> None:
        earlier = read_record(self.working).get("rankreg", ["0.3.0"])
        if earlier[-1] != rankreg.__version__:
            note = f"{self.folder}: this run was begun by rankreg {earlier[-1]}, and goes on in {rankreg.__version__}"
            logging.getLogger("rankreg").warning(note)
        self._versions = list(dict.fromkeys([*earlier, rankreg.__version__]))

    def finish(self, **results: Any) -> None:
        files = own_files(self.working, _WRITTEN) - {"resume.pt", RECORD}
        with staged_output(self.folder, _WRITTEN, overwrite=True) as scratch:
            for name in files:
                (scratch / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(self.working / name, scratch / name)
            self._record(scratch, finished=True, **results)
            for name in _DERIVED:  # they would pass for the new model's
                if (self.folder / name / "metrics.csv").exists():
                    (self.folder / name).rename(self.folder / f"{name}-before-{_now()}")
        _discard(self.folder / _RETRAINING)

    def _record(self, folder: Path, **state: Any) -> None:
        identity = {"rankreg": self._versions, "scans_sha256": self._scans, "settings": self.settings}
        identity["training_sha256"] = self._trained_on
        write_text(folder / RECORD, json.dumps({"format": 1, **state, **identity}, indent=2))


def _discard(folder: Path) -> None:
    """Delete the files of a run that has been overtaken, its record last, and the folders that they leave empty."""
    files = sorted(own_files(folder, _WRITTEN), key=lambda name: name == RECORD)
    for name in files:
        (folder / name).unlink(missing_ok=True)
    if files:
        drop_from_manifest(folder, files)
        for path in (folder / MODEL_FILE.parent, folder / "tensorboard", folder):
            with contextlib.suppress(OSError):
                path.rmdir()


def _now() -> str:
    return f"{datetime.datetime.now():%Y%m%d-%H%M%S}"


def _as_text(value: Any) -> str:
    return str(value.resolve()) if isinstance(value, Path) else " ".join(repr(value).split())
