"""Using a training run: finding it, and writing what its network makes of a set of pairs."""

import logging
from pathlib import Path
from typing import Any

from ignite.engine import Events

from rankreg.errors import InputError
from rankreg.io.output import check_output, claimed_output, staged_output
from rankreg.io.tables import write_table
from rankreg.training.cohort import Cohort
from rankreg.training.options import flag
from rankreg.training.run import RECORD, RUNS, read_record

_TABLE = "metrics.csv"


class FinishedRun:
    """The training run in `output_dir`, or the newest finished one under runs/."""

    def __init__(self, output_dir: Path | None) -> None:
        records = [] if output_dir else sorted(RUNS.glob(f"*/{RECORD}"))
        records = [path for path in records if read_record(path.parent)["finished"]]
        if not output_dir and not records:
            raise InputError(f"no finished training run under {RUNS}/; name one with --output_dir")
        self.folder = output_dir or records[-1].parent
        record = read_record(self.folder)
        self.settings, self._trained_on = record["settings"], set(record.get("training_sha256", ()))

    def folder_of(self, option: str) -> Path | None:
        return Path(self.settings[option]) if self.settings.get(option) else None

    def unseen(self, cohort: Cohort) -> list[str]:
        """The scans to work on: all of another folder, or those that training held out of its own."""
        folder = cohort.folder and cohort.folder.resolve()
        if folder and folder == self.folder_of("moving_dataset_dir"):
            return cohort.validation_names
        own = folder == self.folder_of("dataset_dir")
        held_out = self.settings["validation_scans"]  # in a very small folder, these were trained on too
        seen = set(self.settings["training_scans"] if own else ()) - set(held_out)
        return [name for name in cohort.names if name not in seen]

    def scored(self, cohort: Cohort) -> list[str]:
        """As `unseen`, with a warning about any that the network has learnt from all the same."""
        names = self.unseen(cohort)
        own = (cohort.folder and cohort.folder.resolve()) == self.folder_of("dataset_dir")
        seen = [
            name
            for name, digest in zip(names, cohort.digests(names), strict=True)
            if digest in self._trained_on or (own and name in self.settings["training_scans"])
        ]
        if seen:
            note = f"{len(seen)} of these {len(names)} scans were trained on, so new scans will score lower"
            logging.getLogger("rankreg").warning(note)
        return names


class ResultWriter:
    """Writes each pair's result to a folder of its own, as `rankreg register` does, and all scores to metrics.csv."""

    def __init__(self, folder: Path, overwrite: bool = False, scores_only: bool = False) -> None:
        self.folder, self.overwrite = folder, flag("overwrite", overwrite)
        self.scores_only = flag("scores_only", scores_only)
        self.rows: list[dict[str, Any]] = []
        check_output(folder, [_TABLE], self.overwrite)

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._hold)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._write_pair)
        engine.add_event_handler(Events.COMPLETED, self._write_table)

    def _hold(self, engine: Any) -> None:
        engine.resources.enter_context(claimed_output(self.folder, [_TABLE], self.overwrite))

    def _write_pair(self, engine: Any) -> None:
        pair, output = engine.state.batch, engine.state.output
        if not self.scores_only:
            output["result"].save(self.folder / pair["name"], pair["moving"]["label"], overwrite=self.overwrite)
        print(pair["name"], _means(output["scores"]), flush=True)
        self.rows.append({role: pair[role]["name"] for role in ("fixed", "moving")} | output["scores"])

    def _write_table(self, engine: Any) -> None:
        with staged_output(self.folder, [_TABLE], self.overwrite) as scratch:
            write_table(scratch / _TABLE, self.rows)
        print(f"Mean of {len(self.rows)} pairs: {_means(engine.state.metrics)}. The results are in {self.folder}")


def _means(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {scores[name.lower()]:.3f}" for name in ("Dice", "correlation") if name.lower() in scores)
