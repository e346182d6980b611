"""Scoring a network as its users will get it, beside registration with no model, and keeping the best."""

import dataclasses
import functools
import math
import time
from typing import Any

from ignite.engine import Events

from rankreg.io.atomic import write_text
from rankreg.networks.checkpoint import MODEL_FILE, load_state, save_network
from rankreg.networks.record import Anatomy, TrainingRecord
from rankreg.preprocessing.scan import Scan
from rankreg.report.training import training_page
from rankreg.training.engines import PairEvaluator
from rankreg.training.log import Log
from rankreg.training.options import number

_SMOOTH_SHARE = 0.25  # of the pairs; fewer may have been taken for one patient's by mistake


class Validation:
    """Scores no model before training, and the network `times` times during it, the last at its end."""

    def __init__(self, evaluator: PairEvaluator, log: Log, times: int = 4) -> None:
        self.evaluator, self.log, self.times = evaluator, log, number("validations", times, whole=True)
        self.state: dict[str, Any] = {"done": 0, "best": -math.inf}

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._without_model)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._when_due)

    def _without_model(self) -> None:
        if "without_model" not in self.state:
            one_patient: list[bool] = []
            with self.evaluator.add_event_handler(Events.ITERATION_COMPLETED, _note_subjects, one_patient):
                score = self._score(with_model=False)
            self.state |= {"without_model": score, "metric": self._metric}
            self.state["smooth_pairs"] = sum(one_patient) >= _SMOOTH_SHARE * len(one_patient)
            self.log.say(f"validation {self._metric} {score:.3f} with no model")
        self.evaluator.network.record = self._record  # so that it steps aside just as it will in use

    def _when_due(self, engine: Any) -> None:
        due = int(self.log.schedule.progress * self.times)
        if due > self.state["done"] or engine.should_terminate:
            self.state["done"] = due
            score = self._score(with_model=True)
            if improved := score > self.state["best"]:
                self.state["best"] = score
                self._save(self.evaluator.network.state_dict(), finished=False)
            self.log.say(f"validation {self._metric} {score:.3f}{' (best)' * improved}")
        if engine.should_terminate:
            self._finish()

    def _finish(self) -> None:
        without, best, run = self.state["without_model"], self.state["best"], self.log.run
        self._save(load_state(run.working / MODEL_FILE), finished=True)
        self.log.close()
        outcome = f"{without:.3f} with no model, {best:.3f} with this one"
        if best <= without:
            outcome += ". It does not help, so rankreg will register without it; try labels, more scans or more time"
        write_text(run.working / "report.html", self._report(outcome))
        run.finish(metric=self._metric.lower(), before=without, after=best, steps=self.log.schedule.step)
        print(f"Validation {self._metric}: {outcome}. The model is in {run.folder}")

    def _save(self, weights: dict[str, Any], finished: bool) -> None:
        scores = {"without_model": self.state["without_model"], "with_model": self.state["best"]}
        record = dataclasses.replace(self._record, finished=finished, **scores)
        save_network(self.log.run.working / MODEL_FILE, weights, record)

    @functools.cached_property
    def _record(self) -> TrainingRecord:
        """Of the scans as the network meets them, with any noise."""
        pairs, anatomies = self.evaluator.dataset, []
        for cohort in dict.fromkeys([pairs.cohort, pairs.moving_cohort]):
            subjects = ({"image": image, "seed": name} for name, image in cohort.images.items())
            images = (pairs.transform(subject)["image"] for subject in subjects)
            anatomies.append(Anatomy.of(Scan.of([image]) for image in images))
        return TrainingRecord(anatomies, self.state["metric"], smooth_pairs=self.state["smooth_pairs"])

    def _score(self, with_model: bool) -> float:
        began = time.monotonic()
        self.evaluator.with_model = with_model
        self.evaluator.run()
        metrics = self.evaluator.state.metrics
        self._metric = "Dice" if "dice" in metrics else "correlation"
        self.log.add(**metrics)
        self.log.schedule.reserved_seconds = time.monotonic() - began
        return metrics[self._metric.lower()]

    def _report(self, outcome: str) -> str:
        state: Any = self.evaluator.state
        result, labels, schedule = state.output["result"], state.batch["moving"]["label"], self.log.schedule
        facts = {
            "Data": self.log.heading,
            "Length": f"{schedule.step} steps, in {schedule.seconds:.0f} s",
            f"Validation {self._metric}": outcome,
        }
        return training_page(facts, self.log.rows, state.batch["name"], result.pictures(labels and result.warp(labels)))


def _note_subjects(evaluator: Any, one_patient: list[bool]) -> None:
    one_patient.append(bool(evaluator.state.output["result"].measurements.same_subject))
