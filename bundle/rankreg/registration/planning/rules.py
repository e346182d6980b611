"""The plan for a pair, derived from its grids and its noise. No setting is an absolute length or intensity."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from rankreg.errors import InputError, unknown
from rankreg.preprocessing.scan import Scan
from rankreg.registration.plan import KINDS, METRICS, Level, Plan
from rankreg.registration.start import SEARCH_SIDE, coarse_spacing


class _Preset(NamedTuple):
    effort: float  # multiplies the iterations
    coarsening: float  # multiplies the finest spacing
    most_voxels: float  # on the finest level
    field_spacing_vox: float
    stiffening_vox: float = 0  # added to the field's smoothing on all levels but the last, which then runs longer


PRESETS = {
    "fast": _Preset(0.7, 1.4, 1e6, 2),
    "default": _Preset(1, 1, 6e6, 2),
    "accurate": _Preset(3, 1, 2e7, 1.3),
    "smooth": _Preset(1, 1, 6e6, 2, 1.3),
}

# The four kinds of level, for clean images, at a spacing yet to be set. Smoothing relaxes from coarse to fine. MIND
# pays for its three channels at the middle scales only.
_RACE = Level(1, 10, 0.65, {"correlation": 1}, radius_vox=2.9, blur_vox=0.2, force_sigma_vox=3.8, field_sigma_vox=1.6)
_COARSE = Level(1, 12, 0.62, {"correlation": 1, "mind": 1.2}, blur_vox=0.2, force_sigma_vox=2.4, field_sigma_vox=1.0)
_MIDDLE = Level(1, 10, 0.56, {"correlation": 1, "mind": 1.8}, blur_vox=0.25, force_sigma_vox=2.3, field_sigma_vox=0.4)
_FINE = Level(1, 7, 0.45, {"correlation": 1}, radius_vox=0.6, blur_vox=0.35, force_sigma_vox=1.5, field_sigma_vox=0.5)

_TOUCH_UP: dict[str, Any] = {"iterations": 3, "step_vox": 0.2, "field_spacing_vox": 1, "field_sigma_vox": 1}

_FIRST_SIDE = 20  # voxels across the first deformable level; coarser levels match the wrong structures
_LARGEST_ZOOM = 1.9  # from one level to the next
_LINEAR_VOXELS = 3e5  # are plenty for twelve parameters
_SIGNED, _FLOOR = 0.3, 6e-4
_NOISE_RADIUS, _NOISE_FLOOR, _NOISE_BLUR, _NOISE_STIFFNESS = 2.7, 0.18, 1.15, 0.87  # how each grows with the noise
_ACROSS_CONTRASTS = {"mi": 0.3}
_ALONE = {"mind": 4, "mi": 0.5, "mse": 30, "low_rank": 30}  # weights that give forces the size of correlation's


def derive_plan(
    fixed: Scan,
    moving: Scan,
    same_contrast: bool,
    transform: str = "deformable",
    preset: str = "default",
    metric: str | None = None,
) -> Plan:
    chosen, grid = PRESETS[preset], fixed.grid
    own, other = (scan.grid.mean_of(scan.grid.spacing_mm) for scan in (fixed, moving))
    most_voxels = chosen.most_voxels if transform == "deformable" else _LINEAR_VOXELS * chosen.effort
    affordable = own * (grid.voxels / most_voxels) ** (1 / grid.spans.sum())
    finest = max(chosen.coarsening * max(own, math.sqrt(own * other)), affordable)
    coarsest = coarse_spacing(grid, moving.grid)
    noise = math.hypot(fixed.noise, moving.noise) / math.sqrt(2)

    if transform == "deformable":
        linear = [Level(coarsest, round(12 * chosen.effort), 0.6, {"correlation": 1})]
        deformable = _deformable_levels(fixed, max(coarsest * SEARCH_SIDE / _FIRST_SIDE, finest), finest, noise, chosen)
    else:
        spacings = _spacings(coarsest, min(finest, coarsest))
        linear = [
            Level(s, round(25 * chosen.effort), 0.6 if s == coarsest else 0.3, {"correlation": 1}) for s in spacings
        ]
        deformable = []

    def settled(level: Level) -> Level:
        level = for_contrast(dataclasses.replace(level, spacing_mm=float(f"{level.spacing_mm:.6g}")), same_contrast)
        return dataclasses.replace(level, metrics={metric: _ALONE.get(metric, 1)}) if metric else level

    return Plan(
        transform, True, same_contrast, tuple(map(settled, linear)), tuple(map(settled, deformable)), round(noise, 4)
    )


def for_contrast(level: Level, same_contrast: bool) -> Level:
    metrics = {**level.metrics, **({} if same_contrast else _ACROSS_CONTRASTS)}
    return dataclasses.replace(level, metrics=metrics, signed=_SIGNED * same_contrast)


def _spacings(first: float, last: float) -> list[float]:
    steps = max(2, math.ceil(math.log(first / last, _LARGEST_ZOOM)))
    return [first * (last / first) ** (step / steps) for step in range(steps + 1)]


def _deformable_levels(fixed: Scan, first: float, finest: float, noise: float, preset: _Preset) -> list[Level]:
    grid, dimensions = fixed.grid, fixed.grid.spans.sum()
    spacings = _spacings(first, finest)
    kinds = [_RACE, _COARSE, *[_MIDDLE] * (len(spacings) - 2), _FINE]
    if preset.stiffening_vox:
        kinds = [
            dataclasses.replace(kind, field_sigma_vox=kind.field_sigma_vox + preset.stiffening_vox)
            for kind in kinds[:-1]
        ]
        kinds.append(dataclasses.replace(_FINE, iterations=10))
    # Beside a large image's fine levels the coarse ones cost little, and have further to go.
    effort = preset.effort * min(max(first / finest / 2.3, 1) ** 0.7, 3)
    levels = []
    for kind, spacing_mm in zip(kinds, [first, *spacings], strict=True):
        voxels = (grid.mean_of(grid.extent_mm) / spacing_mm) ** dimensions
        left = noise * math.sqrt(np.minimum(grid.spacing_mm / spacing_mm, 1)[grid.spans].prod())  # after averaging
        radius_vox = kind.radius_vox if dimensions == 3 else 1.5 * kind.radius_vox + 0.5  # a square holds few samples
        level = dataclasses.replace(
            kind,
            spacing_mm=spacing_mm,
            iterations=max(round(kind.iterations * effort * min(2.5e5 / voxels, 1) ** 0.3), 2),
            radius_vox=round(radius_vox * (1 + _NOISE_RADIUS * left), 1),
            floor=round(_FLOOR + _NOISE_FLOOR * left**2, 5),
            blur_vox=round(math.hypot(kind.blur_vox, _NOISE_BLUR * left), 2),
            field_spacing_vox=preset.field_spacing_vox,
            field_sigma_vox=round(kind.field_sigma_vox * (1 + _NOISE_STIFFNESS * left), 2),
        )
        levels.append(level)
    return levels


def refinement_levels(plan: Plan, labelled: bool) -> tuple[Level, ...]:
    """The levels that follow a network, which takes the place of the coarse ones.

    A network that learnt from labels knows better than the intensities do, so it is only touched up.
    """
    if labelled:
        return (dataclasses.replace(plan.deformable[-1], **_TOUCH_UP),)
    return plan.deformable[-2:]


def group_levels(plan: Plan, labelled: bool | None) -> tuple[Level, ...]:
    """The rounds of a group, after each of which the template is made anew. `labelled` is None with no network."""
    if labelled is not None:
        return refinement_levels(plan, labelled)
    return tuple(level for level in plan.deformable for _ in range(2))


def check_choices(**choices: str) -> None:
    """Refuse a misspelt transform, preset or metric before any work is done."""
    known: dict[str, Collection[str]] = {"transform": KINDS, "preset": PRESETS, "metric": METRICS}
    for name, value in choices.items():
        if value not in known[name]:
            raise unknown(name, value, known[name])


def check_plan(plan: Plan, fixed: Scan) -> None:
    """Refuse a user's plan that was made for a much finer image, or has lost a digit."""
    least = fixed.grid.spacing_mm.min() / 2
    for level in (*plan.linear, *plan.deformable):
        if level.spacing_mm < least:
            raise InputError(
                f"the plan has a level of {level.spacing_mm:g} mm, finer than half the fixed image's voxels"
            )
