"""Motion correction: what is measured about a series, and the list of stages that follows from it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image
from rankreg.geometry.intensity import spread_sample
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.groupwise import _by_typicality as by_typicality
from rankreg.registration.matching import Matching
from rankreg.registration.pairwise import Solver
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.planning.planner import Choices
from rankreg.registration.planning.rules import Rules
from rankreg.registration.stages.elastic import Elastic
from rankreg.registration.stages.frames import ToFrame, ToLowRank, ToMean, mean_frame, sampled
from rankreg.registration.stages.linear import Linear
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.template import Centring
from rankreg.registration.stages.timing import Referencing, TemporalSmoothing
from rankreg.registration.stages.unfolding import Unfolding
from rankreg.registration.stages.volume import VolumeKeeping

Motion = Literal["rigid", "smooth", "free"]

_CHANGING_CONTRAST = 0.1
_MOST_VOXELS = 1e6  # on the finest level; more would add time and no precision
_RIGID_SIDES = 14, 28  # voxels across the two coarse rigid levels. The first finds motion of a tenth of the image
_ELASTIC_SIDE = 36  # across the first elastic level; with fewer, there are too few blocks to bend a field
_RANKS = 1, 2, 2, 3, 3  # of the elastic levels. Rank must start low, or the components would hold the motion
_RIGID_RANK = 3
_FEWEST_FOR_LOW_RANK = 5  # frames; the others must outnumber their components
_LEAST_FLOOR = 1e-5  # blocks with less variance count as flat
_CYCLE_SIGMA_FRAMES = 0.5  # the least smoothing that ties the ends of a cycle together
K = dict(floor=0.0, it=3, wave=8, out=2, cubic=False, ranks=_RANKS, side=36)


@dataclasses.dataclass(frozen=True)
class SeriesChoices:
    """What the user has settled."""

    transform: Literal["rigid", "deformable"] = "rigid"
    deformation: Literal["smooth", "free"] | None = None  # None is found from the frames
    rank: int | None = None  # the highest; with 0, frames are registered to their mean. None is found from the frames
    reference: int | Image | None = None  # the common space, if it is not the frames' mean
    smooth_frames: float = 0
    cyclic: bool = False
    tissue: Image | None = None  # keeps its volume
    drawn_on: int = 0  # the frame that the tissue lies on


class SeriesMeasurements(NamedTuple):
    noise: float  # as a share of a frame's range
    contrast_change: float
    typical_frame: int
    motion: Motion


class SeriesSolution(NamedTuple):
    transforms: list[Transform]
    stages: tuple[Stage, ...]
    measured: SeriesMeasurements


def solve_series(frames: Sequence[Image], choices: SeriesChoices, device: torch.device) -> SeriesSolution:
    """The map from the common space to each frame. The frames lie on one grid."""
    scans = tuple(Scan.of([frame], device=device) for frame in frames)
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
    ordered = np.sort(np.nan_to_num([spread_sample(frame.values.numpy()) for frame in frames], posinf=0, neginf=0))
    ordered = ordered[:, :: max(ordered.shape[1] // 256, 1)]
    usual = np.median(ordered, 0)
    return float(abs(ordered - usual).mean(1).max() / (np.mean(usual - usual[0]) + 1e-30))


def _measure(frames: Sequence[Image], scans: Sequence[Scan], choices: SeriesChoices) -> SeriesMeasurements:
    sample = sampled(len(frames))
    change = contrast_change([frames[n] for n in sample])
    oddest, *_, typical = (sample[place] for place in by_typicality([scans[n] for n in sample]))
    motion: Motion = "rigid" if choices.transform == "rigid" else choices.deformation or "smooth"
    # A free field would mistake a change of contrast for motion, so it is tried only where there is none.
    if choices.transform == "deformable" and choices.deformation is None and change < _CHANGING_CONTRAST:
        planner = Solver(choices=Choices(same_subject=True)).planner(scans[typical], scans[oddest])
        planner.choose_motion()
        motion = "free" if planner.measured.motion == "free" else "smooth"
    return SeriesMeasurements(round(scans[typical].noise, 4), round(change, 4), typical, motion)


@dataclasses.dataclass(frozen=True)
class SeriesRules:
    """The stages that suit a series. No setting is an absolute length or intensity."""

    grid: Grid
    frames: int
    measured: SeriesMeasurements
    choices: SeriesChoices

    def stages(self) -> list[Stage]:
        choices = self.choices
        stages = {"rigid": self._rigid, "smooth": self._smooth, "free": self._free}[self.measured.motion]()
        if choices.smooth_frames or choices.cyclic:
            stages.append(TemporalSmoothing(choices.smooth_frames or _CYCLE_SIGMA_FRAMES, choices.cyclic))
        stages.append(Referencing(choices.reference) if isinstance(choices.reference, int) else Centring(rigid=True))
        return [*stages, *self._volume_keeping(), Unfolding()]

    def _rigid(self) -> list[Stage]:
        """The last level nearly always ends after one step, which leaves about a tenth of its own length."""
        spacing_mm = self._finest_mm
        last = Linear(spacing_mm, tolerance_vox=0.1, outlier_shifts=1, cubic=True, **self._matching(spacing_mm))
        if not self._most_rank:
            return [*self._roughly_rigid(), self._to_others(last, 0)]
        rounds = [self._to_others(last, rank) for rank in (1, self._most_rank)]
        return [*self._roughly_rigid(), *rounds]

    def _roughly_rigid(self) -> list[Stage]:
        first, second = (max(self._side_mm / side, self._finest_mm) for side in _RIGID_SIDES)
        levels = [Linear(spacing, tolerance_vox=0.1, **self._matching(spacing)) for spacing in (first, second)]
        return [ToFrame(levels[0], self.measured.typical_frame), Centring(rigid=True), self._to_others(levels[1], 1)]

    def _smooth(self) -> list[Stage]:
        spacings = np.geomspace(max(self._side_mm / K["side"], self._finest_mm), self._finest_mm, len(K["ranks"]))
        stages = [*self._roughly_rigid(), Centring(rigid=True)]
        for spacing_mm, rank in zip(spacings.tolist(), K["ranks"], strict=True):
            level = Elastic(
                spacing_mm,
                K["it"],
                0.02,
                K["out"],
                cubic=K["cubic"],
                shortest_wave_vox=K["wave"],
                **self._matching(spacing_mm),
            )
            stages += [self._to_others(level, rank), Centring()]
        return stages[:-1]

    def _free(self) -> list[Stage]:
        """A heartbeat is itself of low rank, and blurs a mean. So every frame is registered to one sharp frame."""
        reference = self.choices.reference
        frame = reference if isinstance(reference, int) else self.measured.typical_frame
        stages: list[Stage] = []
        for level in Rules(self.grid, self.grid, self.measured.noise).free(same_contrast=True):
            level = dataclasses.replace(level, **K.get("lv", {}))
            stages += [ToFrame(level, frame), *(self._volume_keeping() if K.get("between", 1) else [])] * K.get("rep", 1)
        return stages

    def _volume_keeping(self) -> list[Stage]:
        return [] if self.choices.tissue is None else [VolumeKeeping(self.choices.tissue, self.choices.drawn_on)]

    def _to_others(self, level: Matching, rank: int) -> Stage:
        if self.frames < _FEWEST_FOR_LOW_RANK:  # a mean of so few is mostly the frame itself
            return ToFrame(level, self.measured.typical_frame)
        return ToLowRank(level, min(rank, self._most_rank)) if self._most_rank else ToMean(level)

    @property
    def _most_rank(self) -> int:
        if self.choices.rank is not None:
            return self.choices.rank
        return _RIGID_RANK if self.measured.contrast_change > _CHANGING_CONTRAST else 0

    def _matching(self, spacing_mm: float) -> dict[str, Any]:
        noise = self.measured.noise * math.sqrt(
            np.minimum(self.grid.spacing_mm / spacing_mm, 1)[self.grid.spans].prod()
        )
        return {"floor": _LEAST_FLOOR + K["floor"] * noise**2, "equalised": False}

    @property
    def _side_mm(self) -> float:
        return self.grid.mean_of(self.grid.extent_mm)

    @property
    def _finest_mm(self) -> float:
        return max(self.grid.mean_of(self.grid.spacing_mm), self._side_mm / _MOST_VOXELS ** (1 / self.grid.spans.sum()))


def _from_image(reference: Scan, group: ScanGroup, choices: SeriesChoices) -> tuple[Transform, ...]:
    """The frames' transforms from another image's space, to which their aligned mean is registered just once."""
    to_mean = Solver(choices=Choices(choices.transform, same_subject=True))(reference, [mean_frame(group)])[0].transform
    if to_mean.is_linear:
        return tuple(to_mean.then(each) for each in group.transforms)
    # A field for each frame on the image's own grid would take three times the memory of the corrected series.
    grid, node_mm = reference.grid, min(each.field_grid.spacing_mm.min() for each in (to_mean, group.transform))
    nodes = grid.resized(np.minimum(grid.shape, grid.shape_at(node_mm)))
    on_nodes = dataclasses.replace(to_mean, fixed=nodes)
    return tuple(dataclasses.replace(on_nodes.then(each), fixed=reference.source) for each in group.transforms)
