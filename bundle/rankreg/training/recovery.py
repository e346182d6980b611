"""Going on with a run after a stop."""

import time
from typing import Any

from ignite.engine import Events

from rankreg.networks.checkpoint import load_state, save_state
from rankreg.training import distributed
from rankreg.training.validation import Validation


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
