"""Many short training runs, each scored on a test folder. Finished work is never done again."""

import contextlib
import csv
import dataclasses
import functools
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import bundle
from tqdm import tqdm

import rankreg
from rankreg.errors import InputError, users_error
from rankreg.io.atomic import write_text
from rankreg.io.digest import sha256
from rankreg.io.folders import list_cases
from rankreg.training.options import number
from rankreg.training.run import RECORD, read_record
from rankreg.workflows.cohort.workers import run_jobs

Scores = dict[str, np.ndarray]  # for each column of metrics.csv, one value for each target


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run: overlays on the base configs, joined by "+", and the options that differ from theirs."""

    overlay: str | None
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        parts = [self.overlay or "train", *(f"{key}_{value}" for key, value in sorted(self.options.items()))]
        return "-".join(parts)


def check_folders(dataset_dir: Path | None, test_dir: Path | None, output_dir: Path | None) -> list[Path]:
    if not (dataset_dir and test_dir and output_dir):
        raise InputError("the study needs --dataset_dir, --test_dir and --output_dir")
    list_cases(dataset_dir)
    cases = list_cases(test_dir)
    if sum(case.labels is not None for case in cases.values()) < max(len(cases), 2):
        raise InputError(f"{test_dir}: the study needs two or more test scans, all with labels")
    return [path.resolve() for path in (dataset_dir, test_dir, output_dir)]


def _record_study(path: Path, settings: dict[str, Any]) -> None:
    """Refuse to go on with a study whose finished trials would not be comparable with the rest."""
    earlier = json.loads(path.read_bytes()) if path.exists() else {"rankreg": rankreg.__version__}
    for key, value in settings.items():
        if earlier.get(key, value) != value:
            what = "other scans" if key == "scans_sha256" else "other settings"
            raise InputError(f"{path.parent}: holds a study with {what} (see {path.name}); choose another folder")
    version = earlier.get("rankreg", "0.3.0")
    if version != rankreg.__version__:
        logging.getLogger("rankreg").warning(f"{path.parent}: its finished trials were made by rankreg {version}")
    write_text(path, json.dumps(settings | {"rankreg": version}, indent=2))


class Trials:
    """Runs trials under `folder`, one to each of `workers` processes: small networks use one core best."""

    def __init__(
        self,
        folder: Path,
        configs: Sequence[Path],
        training: Mapping[str, Any],
        test: Mapping[str, Any],
        steps: int,
        pairs: int,
        workers: int,
    ) -> None:
        """`training` and `test` are the options that all trials share, such as their data."""
        if missing := [path for path in configs if not path.is_file()]:
            raise InputError(f"{missing[0]}: no such config")
        self.folder, self.configs, self.workers = folder, configs, number("workers", workers, whole=True)
        # Unrefined, a network runs even where it is no better than the solver, and shows what its loss has taught.
        self.shared = {
            **training,
            "steps": number("steps", steps, whole=True),
            "validations": 1,
            "validate#inferer#refine": False,
        }
        self.test = {**test, "pairs": number("pairs", pairs, whole=True), "scores_only": True, "refine": False}
        settings = {"configs": [path.name for path in configs], "training": self.shared, "test": self.test}
        folders = [options[name] for options in (training, test) for name in sorted(options) if name.endswith("_dir")]
        _record_study(folder / "study.json", settings | {"scans_sha256": list(map(sha256, folders))})

    def run(self, trials: Iterable[Trial], title: str, tested: bool = True) -> None:
        waiting = [trial for trial in {trial.name: trial for trial in trials}.values() if not self._done(trial, tested)]
        if self.workers == 1:
            for trial in tqdm(waiting, title, disable=None):
                self._complete(trial, tested)
            return
        work = functools.partial(self._in_worker, tested, max(torch.get_num_threads() // self.workers, 1))
        with contextlib.closing(run_jobs(work, waiting, self.workers, gpus=torch.cuda.device_count())) as finishing:
            for _, future in tqdm(finishing, title, len(waiting), disable=None):
                future.result()

    def _in_worker(self, tested: bool, threads: int, trial: Trial) -> None:
        torch.set_num_threads(threads)
        self._complete(trial, tested)

    def validation_score(self, trial: Trial) -> float:
        return json.loads((self.place(trial) / RECORD).read_bytes())["after"]

    def test_scores(self, trial: Trial) -> Scores:
        """Pairs that share a target are not independent, so each target gives one value: the mean of its pairs."""
        with self._table(trial).open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        scores = {}
        columns = [name for name in rows[0] if name.startswith(("dice", "hausdorff"))]
        for column in columns:
            values: dict[str, list[float]] = {}
            for row in rows:
                if row[column]:
                    values.setdefault(row["fixed"], []).append(float(row[column]))
            scores[column] = np.array([np.mean(values[target]) for target in sorted(values)])
        return scores

    def remembered(self, name: str, measure: Callable[[], Any]) -> Any:
        """The result of `measure`, which is kept as JSON and so found only once."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            write_text(path, json.dumps(measure()))
        return json.loads(path.read_bytes())

    def place(self, trial: Trial) -> Path:
        return self.folder / "runs" / trial.name

    def _table(self, trial: Trial) -> Path:
        return self.place(trial) / "evaluation" / "metrics.csv"

    def _done(self, trial: Trial, tested: bool) -> bool:
        place = self.place(trial)
        return self._table(trial).exists() if tested else (place / RECORD).exists() and read_record(place)["finished"]

    def _complete(self, trial: Trial, tested: bool) -> None:
        place, beside = self.place(trial), self.configs[0].with_name
        configs = [str(path) for path in self.configs]
        configs += [str(beside(f"{name}.json")) for name in (trial.overlay or "").split("+") if name]
        place.mkdir(parents=True, exist_ok=True)
        try:
            with (place / "output.txt").open("a", encoding="utf-8") as output, contextlib.redirect_stdout(output):
                if not self._done(trial, tested=False):
                    bundle.run("training", config_file=configs, output_dir=str(place), **self.shared, **trial.options)
                if tested:
                    configs.append(str(beside("evaluate.json")))
                    bundle.run("evaluating", config_file=configs, output_dir=str(place), overwrite=True, **self.test)
        except RuntimeError as error:  # a chain of causes does not survive the way back to the main process
            raise users_error(error) or error from None
