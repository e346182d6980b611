"""Plans of format 1, which rankreg 0.3.0 and earlier wrote, as lists of stages."""

from collections.abc import Mapping
from typing import Any

from rankreg.errors import InputError, is_number, unknown

_KEYS = ("transform", "search", "same_contrast", "linear", "deformable")
_OF_FIELDS = ("field_spacing_vox", "force_sigma_vox", "field_sigma_vox")  # a linear level had these, and ignored them


def from_format_1(plan: Mapping[str, Any]) -> dict[str, Any]:
    """Every level keeps its settings. Starts compete through the first level of the last stage, as they did."""
    for name in plan:
        if name not in (*_KEYS, "noise"):
            raise unknown("setting", name, _KEYS)
    if missing := [name for name in _KEYS if name not in plan]:
        raise InputError(f"a plan needs {', '.join(missing)}")
    kind = "rigid" if plan["transform"] == "rigid" else "affine"
    linear = [
        {"stage": "linear_descent", "transform": kind} | {key: level[key] for key in level if key not in _OF_FIELDS}
        for level in _levels(plan, "linear")
    ]
    deformable = [{"stage": "deformable", **level} for level in _levels(plan, "deformable")]
    is_deformable = plan["transform"] == "deformable"
    if not (levels := deformable if is_deformable else linear):
        raise InputError(f"a plan for a {plan['transform']} transform needs a level of that stage")
    first_mm: Any = [*linear, *levels][0].get("spacing_mm")
    if not is_number(first_mm):
        raise InputError("a level needs spacing_mm, as a number")
    selection = {"stage": "selection", "spacing_mm": first_mm / 2, "same_contrast": plan["same_contrast"]}

    stages: list[dict[str, Any]] = [{"stage": "initialization", "search": plan["search"], "turns": "usual"}]
    if is_deformable and plan["search"]:  # only what the search found got the linear levels
        stages += [selection | {"keep": 3}, *linear, {"stage": "initialization", "search": False, "rejoin": True}]
    stages += [levels[0], selection, *levels[1:], {"stage": "unfolding"}]
    return {"transform": plan["transform"], "same_contrast": plan["same_contrast"], "stages": stages}


def _levels(plan: Mapping[str, Any], name: str) -> list[Mapping[str, Any]]:
    if not isinstance(plan[name], list | tuple) or not all(isinstance(level, Mapping) for level in plan[name]):
        raise InputError(f"{name} must be a list of levels, each a JSON object")
    return list(plan[name])
