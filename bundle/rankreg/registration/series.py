"""Motion correction: a series is measured, and the stages that suit it are run."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from rankreg.geometry.image import Image
from rankreg.geometry.intensity import spread_sample
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.groupwise import by_typicality
from rankreg.registration.pairwise import Solver
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.planning.planner import Choices
from rankreg.registration.planning.series_rules import (
    CHANGING_CONTRAST,
    Motion,
    SeriesChoices,
    SeriesMeasurements,
    SeriesRules,
)
from rankreg.registration.planning.verdict import Verdict
from rankreg.registration.stages.frames import mean_frame, sampled
from rankreg.registration.stages.stage import Stage

_CLEAR_GAIN = 1.02  # over a rigid fit; a free field gains less by following noise alone
_QUANTILES = 256  # stand for a frame's histogram


class SeriesSolution(NamedTuple):
    transforms: list[Transform]
    stages: tuple[Stage, ...]
    measured: SeriesMeasurements


def solve_series(frames: Sequence[Image], choices: SeriesChoices, device: torch.device) -> SeriesSolution:
    """The map from the common space to each frame. The frames lie on one grid."""
    scans = _prepared(frames, device)
    still = Transform.linear(frames[0].grid, frames[0].grid).to(device)
    measured = _measure(frames, scans, choices)
    group = ScanGroup(scans[measured.typical_frame], scans, (still,) * len(scans))
    done = Pipeline(group).then(SeriesRules(group.fixed.grid, len(scans), measured, choices).stages())
    transforms = done.group.transforms
    if isinstance(choices.reference, Image):
        transforms = _from_image(Scan.of([choices.reference], device=device), done.group, choices)
    return SeriesSolution([each.to("cpu") for each in transforms], done.stages, measured)


def contrast_change(frames: Sequence[Image]) -> float:
    """How far the oddest frame's histogram lies from the usual one, as a share of the usual brightness.

    Motion leaves a histogram nearly as it is, so this needs no alignment.
    """
    samples = np.nan_to_num([spread_sample(frame.values.numpy()) for frame in frames], posinf=0, neginf=0)
    quantiles = np.sort(samples)[:, :: max(samples.shape[1] // _QUANTILES, 1)]
    usual = np.median(quantiles, 0)
    distances = abs(quantiles - usual).mean(1)
    brightness = np.mean(usual - usual[0])
    return float(distances.max() / (brightness + 1e-30))


def _prepared(frames: Sequence[Image], device: torch.device) -> tuple[Scan, ...]:
    """The scans share one array. As many small ones, they would take twice the memory, and never give it back."""
    shared = torch.empty(len(frames), 1, 1, *frames[0].grid.reoriented().shape, device=device)
    scans = (Scan.of([frame], device=device) for frame in frames)
    return tuple(
        dataclasses.replace(scan, values=own.copy_(scan.values)) for scan, own in zip(scans, shared, strict=True)
    )


def _measure(frames: Sequence[Image], scans: Sequence[Scan], choices: SeriesChoices) -> SeriesMeasurements:
    sample = sampled(len(frames))
    change = contrast_change([frames[n] for n in sample])
    ranked = by_typicality([scans[n] for n in sample])
    oddest, typical = sample[ranked[0]], sample[ranked[-1]]
    motion = _kind_of_motion(scans[typical], scans[oddest], change, choices)
    return SeriesMeasurements(round(scans[typical].noise, 4), round(change, 4), typical, motion)


def _kind_of_motion(typical: Scan, oddest: Scan, change: float, choices: SeriesChoices) -> Motion:
    if choices.transform == "rigid":
        return "rigid"
    if choices.deformation is not None:
        return choices.deformation
    if change > CHANGING_CONTRAST or choices.rank is not None:  # a free field would mistake contrast for motion
        return "smooth"
    if choices.tissue is not None:  # a wall that keeps its volume thickens as it shortens, which is not smooth
        return "free"
    planner = Solver(choices=Choices(same_subject=True)).planner(typical, oddest)
    chosen = Verdict(planner.trials).simplest()
    is_clear = chosen.agreement.mean > _CLEAR_GAIN * planner.trials.rigid.agreement.mean
    return "free" if planner.measured.motion == "free" and is_clear else "smooth"


def _from_image(reference: Scan, group: ScanGroup, choices: SeriesChoices) -> tuple[Transform, ...]:
    """The frames' transforms from another image's space, to which their aligned mean is registered just once."""
    solver = Solver(choices=Choices(choices.transform, same_subject=True))
    [solution] = solver(reference, [mean_frame(group)])
    to_mean = solution.transform
    if to_mean.is_linear:
        return tuple(to_mean.then(each) for each in group.transforms)
    # A field for each frame on the image's own grid would take three times the memory of the corrected series.
    grid = reference.grid
    node_mm = min(each.field_grid.spacing_mm.min() for each in (to_mean, group.transform))
    nodes = grid.resized(np.minimum(grid.shape, grid.shape_at(node_mm)))
    on_nodes = dataclasses.replace(to_mean, fixed=nodes)
    return tuple(dataclasses.replace(on_nodes.then(each), fixed=reference.source) for each in group.transforms)
