"""How long training lasts, and its learning rate on the way."""

import math
import time
from typing import Any

from ignite.engine import Engine, Events
from torch.optim import Optimizer

from rankreg.errors import unknown
from rankreg.training.distributed import agreed
from rankreg.training.options import number

_STARTUP_SECONDS = 10  # kept back from a time limit for starting Python and MONAI, and for leaving
_WARM_UP_STEPS, _CYCLE_STEPS = 40, 400
_FALLING_SHARE = 0.7  # of a linear schedule; before that it stays at its peak
_SHAPES = ("linear", "cosine", "cyclic")


class Schedule:
    """Ends training after `steps` or `max_minutes`, whichever comes first, and fits the learning rate into that.

    With neither, it runs `default_steps`. The rate warms up, and falls in a line or as a cosine. If `shape` is
    "cyclic", it bounces between a tenth of its peak and the peak, as in the papers.
    """

    def __init__(self, steps: int | None, max_minutes: float | None, default_steps: int, shape: str = "linear") -> None:
        if shape not in _SHAPES:
            raise unknown("schedule", shape, _SHAPES)
        self.shape = shape
        self.limit_seconds = math.inf if max_minutes is None else 60 * number("max_minutes", max_minutes)
        unless_timed = default_steps if max_minutes is None else math.inf
        self.steps = unless_timed if steps is None else number("steps", steps, whole=True)
        self.step, self.progress, self.reserved_seconds = 0, 0.0, 0.0
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def _measure_progress(self) -> None:
        """From 0 to 1. All processes take the first one's, as their clocks differ."""
        available = max(self.limit_seconds - _STARTUP_SECONDS - self.reserved_seconds, self.limit_seconds / 2)
        self.progress = agreed(min(max(self.step / self.steps, self.seconds / available), 1))

    def rate_factor(self) -> float:
        if self.shape == "cyclic":
            return 1 - 0.9 * abs(1 - 2 * (self.step % _CYCLE_STEPS) / _CYCLE_STEPS)
        warming = min((self.step + 1) / _WARM_UP_STEPS, 1)
        if self.shape == "linear":
            return warming * min((1 - self.progress) / _FALLING_SHARE + 0.01, 1)
        return warming * (0.51 + 0.49 * math.cos(math.pi * self.progress))

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self._set_rate, engine.optimizer)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)

    def _set_rate(self, optimizer: Optimizer) -> None:
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"] * self.rate_factor()

    def _advance(self, engine: Engine) -> None:
        self.step += 1
        self._measure_progress()
        if self.progress >= 1:
            engine.terminate()

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._began = state["step"], self._began - state["seconds"]
        self._measure_progress()
