"""What all stages share: settings that are plain data, and are checked."""

import dataclasses
import typing
from typing import Any, ClassVar

from rankreg.errors import InputError, is_number, unknown
from rankreg.registration.group import ScanGroup

MOST_ITERATIONS = 10_000
_BOUNDS = {  # of numbers, by name; any other lies between 0 and 100
    "spacing_mm": (1e-9, 1e9),
    "width_mm": (0, 1e9),
    "stiffness": (0, 1e9),
    "shortest_wave_vox": (4, 1000),
    "outlier_shifts": (0.01, 1000),
    "iterations": (0, MOST_ITERATIONS),
    "keep": (1, 1000),
    "zoom": (1, 4),
    "step_vox": (0, 2),
    "last_step": (0.01, 1),
    "momentum": (0, 0.99),
    "signed": (0, 1),
    "radius_vox": (0.5, 32),
    "floor": (1e-6, 1),
    "field_spacing_vox": (1, 32),
}


@dataclasses.dataclass(frozen=True)
class Stage:
    """Takes a group and its transforms, and returns better ones. Lengths in `_vox` are multiples of `spacing_mm`."""

    is_level: ClassVar[bool] = False  # whether it moves the transforms, and so counts as progress

    def __call__(self, group: ScanGroup) -> ScanGroup:
        raise NotImplementedError

    def check(self) -> None:
        """Refuse settings that a user has mistyped."""
        for field in dataclasses.fields(self):
            name, kind, value = field.name, field.type, getattr(self, field.name)
            if kind is bool and type(value) is not bool:
                raise InputError(f"{name} must be true or false, not {value!r}")
            if kind in (int, float):
                check_number(name, value)
            if kind is int and value % 1:
                raise InputError(f"{name} must be a whole number, not {value}")
            if kind is int:
                object.__setattr__(self, name, int(value))
            if typing.get_origin(kind) is typing.Literal and value not in typing.get_args(kind):
                raise unknown(name, value, typing.get_args(kind))


def check_number(name: str, value: Any) -> None:
    low, high = _BOUNDS.get(name, (0, 100))
    if not (is_number(value) and low <= value <= high):
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
