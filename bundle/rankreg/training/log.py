"""The log of a training run."""

import csv
import statistics
from typing import Any

import torch
from ignite.engine import Events
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from rankreg.training.run import Run
from rankreg.training.schedule import Schedule

_TERMS = ("similarity", "labels", "bending", "compression", "classes", "denoising")
_COLUMNS = ("step", "seconds", "learning_rate", "loss", "dice", "correlation", *_TERMS)
_STEPS_A_ROW = 20
_ROWS_SHOWN = 5  # the terminal shows their mean, as single patches differ widely


class Log:
    """A progress bar, and the loss and validation scores on the terminal, in log.csv and for TensorBoard."""

    def __init__(self, run: Run, schedule: Schedule, heading: str) -> None:
        self.run, self.schedule, self.heading = run, schedule, heading
        self.rows: list[dict[str, float]] = []
        self._losses: list[dict[str, torch.Tensor]] = []

    def attach(self, engine: Any) -> None:
        self._optimizer = engine.optimizer
        engine.add_event_handler(Events.STARTED, self._open)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._note_loss)

    def _open(self, engine: Any) -> None:
        step = self.schedule.step
        print(self.heading, f"Device: {engine.state.device}. Output: {self.run.folder}", sep="\n", flush=True)
        if step:
            print(f"Resuming from step {step}.", flush=True)
        self._board = SummaryWriter(self.run.working / "tensorboard", purge_step=step + 1 if step else 0)
        self._bar = tqdm(
            total=100, disable=None, leave=False, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        )
        self._write_csv("w", [dict(zip(_COLUMNS, _COLUMNS, strict=True)), *self.rows])

    def _note_loss(self, engine: Any) -> None:
        self._losses.append(engine.state.output)
        if self.schedule.step % _STEPS_A_ROW == 0 or engine.should_terminate:
            means = {name: float(torch.stack([step[name] for step in self._losses]).mean()) for name in self._losses[0]}
            self._losses = []
            self.add(learning_rate=self._optimizer.param_groups[0]["lr"], **means)
            self._bar.set_postfix(step=self.schedule.step, refresh=False)
            self._bar.update(100 * self.schedule.progress - self._bar.n)

    def add(self, **values: float) -> None:
        self.rows.append({"step": self.schedule.step, "seconds": round(self.schedule.seconds, 1), **values})
        self._write_csv("a", self.rows[-1:])
        for name, value in values.items():
            self._board.add_scalar(name, value, self.schedule.step)

    def say(self, text: str) -> None:
        recent = [row for row in self.rows if "loss" in row][-_ROWS_SHOWN:]
        names = [name for name in _TERMS if recent and all(name in row for row in recent)]
        terms = "".join(f"  {name} {statistics.fmean(row[name] for row in recent):.3g}" for name in names)
        with tqdm.external_write_mode():
            print(f"step {self.schedule.step:6}  {self.schedule.seconds:5.0f} s  {text}{terms}", flush=True)

    def close(self) -> None:
        self._bar.close()
        self._board.close()

    def _write_csv(self, mode: str, rows: list[Any]) -> None:
        with (self.run.working / "log.csv").open(mode, newline="") as file:
            csv.DictWriter(file, _COLUMNS).writerows(rows)
