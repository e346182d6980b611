"""Many short training runs, each scored on a test folder. Finished work is never done again."""

import contextlib
import csv
import dataclasses
import json
import multiprocessing
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import bundle
from tqdm import tqdm

from rankreg.errors import InputError, users_error
from rankreg.io.atomic import write_text
from rankreg.training.run import RECORD, read_record

Scores = dict[str, np.ndarray]  # for each column of metrics.csv, one value for each target


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run: an overlay on the base configs, and the options that differ from theirs."""

    overlay: str | None
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        parts = [self.overlay or "train", *(f"{key}_{value}" for key, value in sorted(self.options.items()))]
        return "-".join(parts)


class Trials:
    """Runs trials under `folder`, one to each of `workers` processes: small networks use one core best."""

    def __init__(
        self, folder: Path, configs: Sequence[Path], shared: Mapping[str, Any], test: Mapping[str, Any], workers: int
    ) -> None:
        self.folder, self.configs, self.shared, self.test, self.workers = folder, configs, shared, test, workers
        settings = {"configs": [path.name for path in configs], "training": shared, "test": test}
        record = folder / "study.json"
        if record.exists() and json.loads(record.read_bytes()) != settings:
            raise InputError(f"{folder}: holds a study with other settings (see {record.name}); choose another folder")
        write_text(record, json.dumps(settings, indent=2))

    def run(self, trials: Iterable[Trial], title: str, tested: bool = True) -> None:
        unique = {trial.name: trial for trial in trials}
        threads = max(torch.get_num_threads() // self.workers, 1)
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(self.workers, context, torch.set_num_threads, (threads,)) as pool:
            jobs = [
                pool.submit(self._complete, trial, tested) for trial in unique.values() if not self._done(trial, tested)
            ]
            try:
                for job in tqdm(jobs, title, disable=None):
                    job.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def validation_score(self, trial: Trial) -> float:
        return json.loads((self._place(trial) / RECORD).read_bytes())["after"]

    def test_scores(self, trial: Trial) -> Scores:
        """Pairs that share a target are not independent, so each target gives one value: the mean of its pairs."""
        with self._table(trial).open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        scores = {}
        for column in (name for name in rows[0] if name.startswith("dice")):
            values: dict[str, list[float]] = {}
            for row in (row for row in rows if row[column]):
                values.setdefault(row["fixed"], []).append(float(row[column]))
            scores[column] = np.array([np.mean(values[target]) for target in sorted(values)])
        return scores

    def _place(self, trial: Trial) -> Path:
        return self.folder / "runs" / trial.name

    def _table(self, trial: Trial) -> Path:
        return self._place(trial) / "evaluation" / "metrics.csv"

    def _done(self, trial: Trial, tested: bool) -> bool:
        place = self._place(trial)
        return self._table(trial).exists() if tested else (place / RECORD).exists() and read_record(place)["finished"]

    def _complete(self, trial: Trial, tested: bool) -> None:
        place, beside = self._place(trial), self.configs[0].with_name
        configs = [str(path) for path in self.configs] + [str(beside(f"{trial.overlay}.json"))] * bool(trial.overlay)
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
