"""A plan: every setting of one registration, as plain data that a user can edit."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

from rankreg import losses
from rankreg.errors import InputError, is_number, unknown
from rankreg.io.files import FilePath
from rankreg.io.tables import read_text

KINDS = ("rigid", "affine", "deformable")
MOST_ITERATIONS = 10_000


@dataclasses.dataclass(frozen=True)
class Level:
    """One level of the pyramid. Lengths in `_vox` are multiples of `spacing_mm`."""

    spacing_mm: float
    iterations: int
    step_vox: float
    metrics: Mapping[str, float]  # the weight of each similarity
    signed: float = 0.0  # the share of local correlation that keeps its sign
    radius_vox: float = 2.0  # of the correlation window
    floor: float = 1e-3  # variance below this counts as flat
    blur_vox: float = 0.0  # of both images
    field_spacing_vox: float = 2.0
    force_sigma_vox: float = 2.0
    field_sigma_vox: float = 0.6

    def __post_init__(self) -> None:
        if not isinstance(self.metrics, Mapping) or not self.metrics:
            raise InputError('metrics must give weights by name, such as {"correlation": 1}')
        for name in self.metrics.keys() - METRICS.keys():
            raise unknown("metric", name, METRICS)
        for name, value in (vars(self) | dict(self.metrics)).items():
            low, high = _BOUNDS.get(name, (0, 100))
            if name != "metrics" and not (is_number(value) and low <= value <= high):
                raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
        if self.iterations % 1:
            raise InputError(f"iterations must be a whole number, not {self.iterations}")
        object.__setattr__(self, "iterations", int(self.iterations))

    def similarities(self, spacing_mm: list[float]) -> list[tuple[losses.Similarity, float]]:
        """Each similarity and its weight, for scans whose own voxels have that size."""
        return [(METRICS[name](self, spacing_mm), weight) for name, weight in self.metrics.items()]


_BOUNDS = {
    "spacing_mm": (1e-9, 1e9),
    "iterations": (0, MOST_ITERATIONS),
    "step_vox": (0, 2),
    "signed": (0, 1),
    "radius_vox": (0.5, 32),
    "floor": (1e-6, 1),
    "field_spacing_vox": (1, 32),
}
METRICS: dict[str, Callable[[Level, list[float]], losses.Similarity]] = {
    "correlation": lambda level, _: losses.LocalCorrelationLoss(level.radius_vox, level.floor, level.signed),
    "mind": lambda level, _: losses.MINDLoss(floor=level.floor),
    "mi": lambda *_: losses.MutualInformationLoss(),
    "mse": lambda *_: losses.MSELoss(),
    "low_rank": lambda _, spacing_mm: losses.LowRankLoss(spacing=spacing_mm),
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """Every start runs through the first level of the last stage; the best one then runs through the rest."""

    transform: str  # one of KINDS
    search: bool  # look for starts beyond the headers and the centres
    same_contrast: bool  # starts are compared by signed correlation, not squared
    linear: tuple[Level, ...]
    deformable: tuple[Level, ...]
    noise: float = 0.0  # as measured, over the intensity range; a record only

    def __post_init__(self) -> None:
        if self.transform not in KINDS:
            raise unknown("transform", self.transform, KINDS)
        for name in ("search", "same_contrast"):
            if type(getattr(self, name)) is not bool:
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}")
        if not (self.deformable if self.transform == "deformable" else self.linear):
            raise InputError(f"a plan for a {self.transform} transform needs a level of that stage")

    @classmethod
    def read(cls, source: "Plan | Mapping[str, Any] | FilePath") -> "Plan":
        """From a result.json, a file that holds its "plan" alone, or either as a dictionary."""
        if isinstance(source, Plan):
            return source
        try:
            data = source if isinstance(source, Mapping) else json.loads(read_text(source))
            settings = _fields(cls, data.get("plan", data) if isinstance(data, Mapping) else data)
            for stage in ("linear", "deformable"):
                if not isinstance(settings[stage], list | tuple):
                    raise InputError(f"{stage} must be a list of levels")
                settings[stage] = tuple(Level(**_fields(Level, level)) for level in settings[stage])
            return cls(**settings)
        except (OSError, ValueError, RecursionError) as error:
            name = "plan" if isinstance(source, Mapping) else source
            raise InputError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from error

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def _fields(kind: Any, data: Any) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise InputError(f"a {kind.__name__.lower()} must be a JSON object")
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in data.keys() - fields.keys():
        raise unknown("setting", name, fields)
    if missing := [name for name, field in fields.items() if name not in data and field.default is dataclasses.MISSING]:
        raise InputError(f"a {kind.__name__.lower()} needs {', '.join(missing)}")
    return dict(data)
