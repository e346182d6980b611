"""A plan: every setting of one registration, as a list of stages that a user can edit."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from rankreg.errors import InputError, unknown
from rankreg.geometry.grid import Grid
from rankreg.io.paths import FilePath
from rankreg.io.tables import read_text
from rankreg.registration.migration import from_format_1
from rankreg.registration.planning.rules import refinement
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.elastic import Elastic
from rankreg.registration.stages.focal import FocalChange
from rankreg.registration.stages.initialization import Initialization, Rescaling, Selection
from rankreg.registration.stages.linear import Linear, LinearDescent, RigidPart
from rankreg.registration.stages.missing import Inpainting, MissingTissue
from rankreg.registration.stages.network import Network
from rankreg.registration.stages.preparation import BiasCorrection, BlankMask, BlankRim, Crop, HistogramMatching, Swap
from rankreg.registration.stages.residual import Correction, Description, LearnedAlignment
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.template import Centring, Template
from rankreg.registration.stages.unfolding import Unfolding

FORMAT = 2
KINDS = ("rigid", "affine", "deformable")
STAGES: dict[str, type[Stage]] = {
    "blank_mask": BlankMask,
    "bias_correction": BiasCorrection,
    "histogram_matching": HistogramMatching,
    "initialization": Initialization,
    "blank_rim": BlankRim,
    "crop": Crop,
    "swap": Swap,
    "rescaling": Rescaling,
    "selection": Selection,
    "linear": Linear,
    "linear_descent": LinearDescent,
    "rigid_part": RigidPart,
    "elastic": Elastic,
    "deformable": Deformable,
    "network": Network,
    "description": Description,
    "learned_alignment": LearnedAlignment,
    "correction": Correction,
    "template": Template,
    "centring": Centring,
    "missing_tissue": MissingTissue,
    "focal_change": FocalChange,
    "inpainting": Inpainting,
    "unfolding": Unfolding,
}
_NAMES = {stage: name for name, stage in STAGES.items()}


@dataclasses.dataclass(frozen=True)
class Plan:
    transform: str  # one of KINDS: the kind that was asked for
    same_contrast: bool  # the result is scored by signed correlation, and not by its square
    stages: tuple[Stage, ...]
    same_subject: bool = False  # the linear part is then rigid, and any change of size counts as deformation

    @classmethod
    def read(cls, source: "Plan | Mapping[str, Any] | FilePath") -> "Plan":
        """From a result.json, a file that holds its "plan" alone, or either as a dictionary."""
        if isinstance(source, Plan):
            return source
        try:
            data = source if isinstance(source, Mapping) else json.loads(read_text(source))
            return cls._of(data.get("plan", data) if isinstance(data, Mapping) else data)
        except (OSError, ValueError, RecursionError) as error:
            name = "plan" if isinstance(source, Mapping) else source
            raise InputError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from error

    @classmethod
    def _of(cls, data: Any) -> "Plan":
        if not isinstance(data, Mapping):
            raise InputError("a plan must be a JSON object")
        settings = dict(from_format_1(data) if "linear" in data or "deformable" in data else data)
        if (version := settings.pop("format", FORMAT)) != FORMAT:
            raise InputError(f"this plan has format {version}; a newer rankreg wrote it")
        _check_names(cls, settings, "a plan")
        if settings["transform"] not in KINDS:
            raise unknown("transform", settings["transform"], KINDS)
        for name in ("same_contrast", "same_subject"):
            if type(settings.get(name, False)) is not bool:
                raise InputError(f"{name} must be true or false, not {settings[name]!r}")
        if not isinstance(settings["stages"], list | tuple):
            raise InputError("stages must be a list")
        settings["stages"] = tuple(map(_stage, settings["stages"]))
        plan = cls(**settings)
        if not any(stage.is_level for stage in plan.stages):
            raise InputError("a plan needs a stage that moves the scan")
        if plan.transform != "deformable" and plan.holds(Elastic, Deformable, Network, Correction):
            raise InputError(f"a plan for a {plan.transform} transform cannot hold a stage that deforms")
        if plan.stages.count(Swap()) % 2:
            raise InputError("each swap stage needs another, which swaps the scans back")
        return plan

    def holds(self, *kinds: type[Stage]) -> bool:
        return any(isinstance(stage, kinds) for stage in self.stages)

    def as_dict(self) -> dict[str, Any]:
        stages = [{"stage": _NAMES[type(stage)]} | dataclasses.asdict(stage) for stage in self.stages]
        findings = {"same_contrast": self.same_contrast, "same_subject": self.same_subject}
        return {"format": FORMAT, "transform": self.transform, **findings, "stages": stages}

    def with_network(self, labelled: bool) -> "Plan":
        """A cascade takes the place of all that follows the choice of a start, but for the last free levels."""
        levels = [stage for stage in self.stages if isinstance(stage, Deformable)]
        if not levels:
            raise InputError("this plan has no deformable stage to refine a network's field with")
        selections = [place for place, stage in enumerate(self.stages) if isinstance(stage, Selection)]
        start = self.stages[: max(selections, default=-1) + 1]
        return dataclasses.replace(self, stages=(*start, Network(), *refinement(levels, labelled), Unfolding()))

    def check_suits(self, fixed: Grid, moving: Grid) -> None:
        """Refuse a plan that was made for a group or a much finer image, or has lost a digit."""
        least = min(fixed.spacing_mm.min(), moving.spacing_mm.min()) / 2
        for stage in self.stages:
            if isinstance(stage, Template | Centring):
                raise InputError("this is the plan of a group, and not of a pair")
            if (spacing_mm := getattr(stage, "spacing_mm", least)) < least:
                raise InputError(f"the plan has a level of {spacing_mm:g} mm, finer than half the images' voxels")


def _stage(data: Any) -> Stage:
    if not isinstance(data, Mapping) or not isinstance(data.get("stage"), str):
        raise InputError('a stage must be a JSON object that names its kind, such as {"stage": "linear", ...}')
    settings = dict(data)
    if (name := settings.pop("stage")) not in STAGES:
        raise unknown("stage", name, STAGES)
    _check_names(STAGES[name], settings, f"a {name} stage")
    stage = STAGES[name](**settings)
    stage.check()
    return stage


def _check_names(kind: Any, settings: Mapping[str, Any], what: str) -> None:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in settings:
        if name not in fields:
            raise unknown("setting", name, fields)
    missing = [name for name, field in fields.items() if name not in settings and field.default is dataclasses.MISSING]
    if missing:
        raise InputError(f"{what} needs {', '.join(missing)}")
