"""What happens around the training steps: recovery after a stop, logging, and validation."""

import csv
import math
import time
from typing import Any

import torch
from ignite.engine import Events
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from rankreg.io.atomic import write_text
from rankreg.networks.checkpoint import MODEL_FILE, load_state, save_state
from rankreg.report.training import training_page
from rankreg.training import distributed
from rankreg.training.engines import PairEvaluator
from rankreg.training.options import number
from rankreg.training.run import Run
from rankreg.training.schedule import Schedule

_COLUMNS = ("step", "seconds", "learning_rate", "loss", "dice", "correlation")
_STEPS_A_ROW = 20


class Log:
    """A progress bar, and the loss and validation scores on the terminal, in log.csv and for TensorBoard."""

    def __init__(self, run: Run, schedule: Schedule, heading: str) -> None:
        self.run, self.schedule, self.heading = run, schedule, heading
        self.rows: list[dict[str, float]] = []
        self._losses: list[torch.Tensor] = []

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
        self._losses.append(engine.state.output["loss"].detach())
        if self.schedule.step % _STEPS_A_ROW == 0 or engine.should_terminate:
            loss, self._losses = float(torch.stack(self._losses).mean()), []
            self.add(learning_rate=self._optimizer.param_groups[0]["lr"], loss=loss)
            self._bar.set_postfix(step=self.schedule.step, loss=f"{loss:.4f}", refresh=False)
            self._bar.update(100 * self.schedule.progress - self._bar.n)

    def add(self, **values: float) -> None:
        self.rows.append({"step": self.schedule.step, "seconds": round(self.schedule.seconds, 1), **values})
        self._write_csv("a", self.rows[-1:])
        for name, value in values.items():
            self._board.add_scalar(name, value, self.schedule.step)

    def say(self, text: str) -> None:
        loss = next((f"  loss {row['loss']:.4f}" for row in reversed(self.rows) if "loss" in row), "")
        with tqdm.external_write_mode():
            print(f"step {self.schedule.step:6}  {self.schedule.seconds:5.0f} s{loss}  {text}", flush=True)

    def close(self) -> None:
        self._bar.close()
        self._board.close()

    def _write_csv(self, mode: str, rows: list[Any]) -> None:
        with (self.run.working / "log.csv").open(mode, newline="") as file:
            csv.DictWriter(file, _COLUMNS).writerows(rows)


class Validation:
    """Scores the network before training, `times` times during it, and at its end, and keeps the best one."""

    def __init__(self, evaluator: PairEvaluator, log: Log, times: int = 10) -> None:
        self.evaluator, self.log, self.times = evaluator, log, number("validations", times, whole=True)
        self.state: dict[str, Any] = {"done": 0, "before": None, "best": -math.inf}

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._before)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._when_due)

    def _before(self) -> None:
        if self.state["before"] is None:
            self.state["before"] = self._validate()

    def _when_due(self, engine: Any) -> None:
        due = int(self.log.schedule.progress * self.times)
        if due > self.state["done"] or engine.should_terminate:
            self.state["done"] = due
            self._validate()
        if engine.should_terminate:
            before, best, run = self.state["before"], self.state["best"], self.log.run
            self.log.close()
            outcome = f"{before:.3f} before, {best:.3f} after"
            if best <= before:
                outcome += ". Training never beat its start, so the saved network is untrained; try more scans or steps"
            write_text(run.working / "report.html", self._report(outcome))
            run.finish(metric=self._metric.lower(), before=before, after=best, steps=self.log.schedule.step)
            print(f"Validation {self._metric}: {outcome}. The model is in {run.folder}")

    def _report(self, outcome: str) -> str:
        state: Any = self.evaluator.state
        result, labels, schedule = state.output["result"], state.batch["moving"]["label"], self.log.schedule
        facts = {
            "Data": self.log.heading,
            "Length": f"{schedule.step} steps, in {schedule.seconds:.0f} s",
            f"Validation {self._metric}": outcome,
        }
        return training_page(facts, self.log.rows, state.batch["name"], result.pictures(labels and result.warp(labels)))

    def _validate(self) -> float:
        began = time.monotonic()
        self.evaluator.run()
        metrics = self.evaluator.state.metrics
        self._metric = "Dice" if "dice" in metrics else "correlation"
        score = metrics[self._metric.lower()]
        if improved := score > self.state["best"]:
            self.state["best"] = score
            save_state(self.log.run.working / MODEL_FILE, self.evaluator.network.state_dict())
        self.log.add(**metrics)
        self.log.say(f"validation {self._metric} {score:.3f}{'  (best)' * improved}")
        self.log.schedule.reserved_seconds = time.monotonic() - began
        return score


class Recovery:
    """Saves all that a run needs to go on, every so often and at each validation, and restores it on a second start."""

    def __init__(self, validation: Validation, every_seconds: float = 30) -> None:
        self.validation, self.every_seconds = validation, every_seconds
        self.log, self.run, self.schedule = validation.log, validation.log.run, validation.log.schedule
        self._saved = time.monotonic(), 0

    def attach(self, engine: Any) -> None:
        """Attaches the schedule, the log and the validation too, as their order matters."""
        self._parts = {"network": engine.network, "optimizer": engine.optimizer, "schedule": self.schedule}
        engine.add_event_handler(Events.STARTED, self._restore)
        self.schedule.attach(engine)
        if distributed.rank() == 0:  # the other processes only compute gradients
            self.log.attach(engine)
            self.validation.attach(engine)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._save_when_due)

    def _restore(self, engine: Any) -> None:
        distributed.wait_for_all()  # each has looked at the folder before the first changes it
        if distributed.rank() == 0:
            engine.resources.enter_context(self.run.begun())
        if self.run.resumes and (self.run.working / "resume.pt").exists():
            state = load_state(self.run.working / "resume.pt")
            for name, part in self._parts.items():
                part.load_state_dict(state[name])
            self.validation.state, self.log.rows = state["validation"], state["log"]
            engine.gradient_norm = state["gradient_norm"].to(engine.state.device)
            engine.data_loader.dataset.skipped = self.schedule.step * engine.data_loader.batch_size

    def _save_when_due(self, engine: Any) -> None:
        saved_at, validations = self._saved
        due = time.monotonic() - saved_at > self.every_seconds or self.validation.state["done"] > validations
        if due and not engine.should_terminate:
            state = {name: part.state_dict() for name, part in self._parts.items()}
            extras = {"validation": self.validation.state, "log": self.log.rows, "gradient_norm": engine.gradient_norm}
            save_state(self.run.working / "resume.pt", state | extras)
            self._saved = time.monotonic(), self.validation.state["done"]
