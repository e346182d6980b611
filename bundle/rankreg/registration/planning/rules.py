"""The stages that suit a pair, from its grids and measurements. No setting is an absolute length or intensity."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.registration.placement import coarse_spacing
from rankreg.registration.planning import constants
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.elastic import Elastic
from rankreg.registration.stages.initialization import Initialization, Selection
from rankreg.registration.stages.linear import Kind, Linear, LinearDescent
from rankreg.registration.stages.missing import MissingTissue
from rankreg.registration.stages.stage import Stage


@dataclasses.dataclass(frozen=True)
class Rules:
    fixed: Grid
    moving: Grid
    noise: float
    preset: constants.Preset = constants.PRESETS["default"]

    def best_rigid(self) -> list[Stage]:
        """From many starts to the best rigid fit at a coarse level."""
        first, second = self._linear_spacings()[:2]
        return [
            Linear(first, restraint=constants.RESTRAINT, **constants.L0),
            Selection(second, keep=constants.FINALISTS, equalised=True),
            *self.rough_fit(),
            Selection(second, equalised=True),
        ]

    def rough_fit(self) -> list[Stage]:
        spacing_mm = self._linear_spacings()[1]
        return [Linear(spacing_mm, restraint=constants.RESTRAINT, **constants.L1)]

    def linear(self, kind: Kind, same_contrast: bool) -> list[Stage]:
        """After the search. The last level is fitted in both directions, to a hundredth of a voxel."""
        _, second, *finer = self._linear_spacings()
        *middle, last = finer if kind == "rigid" else (second, *finer)
        settings: dict[str, Any] = {"transform": kind, "same_contrast": same_contrast}
        return [
            *(Linear(spacing, **constants.L2, **settings) for spacing in middle),
            Linear(last, **constants.L3, **settings),
        ]

    def linear_descent(self, kind: Kind, metrics: Mapping[str, float]) -> list[Stage]:
        steps = round(constants.LINEAR_DESCENT_STEPS * self.preset.effort)
        return [LinearDescent(spacing, steps, 0.3, metrics, transform=kind) for spacing in self._linear_spacings()[1:]]

    def smooth_trial(self) -> list[Stage]:
        spacing_mm = min(self._trial_spacings()[-1], _rounded(2 * self.judged_spacing_mm))
        return [Elastic(spacing_mm, **constants.E0)]

    def smooth(self, same_contrast: bool, near: bool) -> list[Stage]:
        last = self._finest(constants.ELASTIC_VOXELS * self.preset.effort)
        spacings = _spacings(max(self._linear_spacings()[1], last), last, constants.LARGEST_ZOOM, fewest=2)
        settings: dict[str, Any] = {"same_contrast": same_contrast}
        return [
            *(Elastic(spacing, **(constants.E1N if near else constants.E1), **settings) for spacing in spacings[:-1]),
            Elastic(last, shortest_wave_vox=constants.WAVE if same_contrast else 16, **constants.E2, **settings),
        ]

    def stiff_descent(self, same_contrast: bool, metrics: Mapping[str, float]) -> list[Stage]:
        """A smooth deformation under a user's own terms, which the elastic stage cannot take."""
        spacings = [level.spacing_mm for level in self.free(same_contrast)[-2:]]
        return [self._level(constants.STIFF, spacing, same_contrast, 1, metrics) for spacing in spacings]

    def free(self, same_contrast: bool, metrics: Mapping[str, float] | None = None) -> list[Deformable]:
        """The levels of a free deformation. Smoothing relaxes from coarse to fine."""
        spacings = self._free_spacings()
        kinds = [constants.FIRST, constants.COARSE, *[constants.MIDDLE] * (len(spacings) - 3), constants.FINE]
        # Beside a large image's fine levels the coarse ones cost little, and have further to go.
        effort = self.preset.effort * min(max(spacings[0] / spacings[-1] / 2.3, 1) ** 0.7, 3)
        return [
            self._level(kind, spacing, same_contrast, effort, metrics)
            for kind, spacing in zip(kinds, spacings, strict=True)
        ]

    def group_levels(self, same_contrast: bool) -> list[Deformable]:
        """Each level but the last runs twice, as the template sharpens."""
        *coarse, last = self.free(same_contrast)
        return [*(level for level in coarse for _ in range(2)), *[last] * constants.GROUP_LAST]

    def towards_consensus(self, same_contrast: bool) -> list[Deformable]:
        """For atlases that are refined together: two levels that see their labels too, and the finest."""
        *coarse, last = self.free(same_contrast)[-3:]
        return [*(dataclasses.replace(level, metrics={"correlation": 1}) for level in coarse), last]

    @property
    def is_small(self) -> bool:
        """Whether a second search would cost about as much as all of the levels."""
        return self.fixed.voxels < constants.SMALL_VOXELS

    @property
    def trial_levels(self) -> int:
        """How many of the free levels are coarse enough to be judged on finer detail, which they have not seen."""
        return len(self._trial_spacings())

    def shortlist(self, same_contrast: bool) -> list[Stage]:
        return [Selection(self.coarse_spacing_mm, constants.FINALISTS, same_contrast)]

    def challengers(self, same_contrast: bool) -> list[Stage]:
        """An affine fit of the starts so far. The plain starts get none: on crops it often fits well and ends badly."""
        settings = self._level(constants.FIRST, self.coarse_spacing_mm, same_contrast, 1, None)
        steps = round(constants.CHALLENGER_STEPS * self.preset.effort)
        return [LinearDescent(settings.spacing_mm, steps, 0.6, settings.metrics, settings.signed, transform="affine")]

    def competition(self, first: Deformable, same_contrast: bool, rejoin: bool) -> list[Stage]:
        """The plain starts, with any challengers, run through the first free level. The best goes on."""
        selection = Selection(_rounded(self.coarse_spacing_mm / 2), same_contrast=same_contrast)
        return [Initialization(search=False, rejoin=rejoin), first, selection]

    @property
    def coarse_spacing_mm(self) -> float:
        return _rounded(coarse_spacing(self.fixed, self.moving))

    def missing_tissue(self) -> list[Stage]:
        return [MissingTissue(max(_rounded(self.coarse_spacing_mm / 3), self._finest(math.inf)), **constants.MT)]

    @property
    def judged_spacing_mm(self) -> float:
        """Trials are compared on voxels that are fine, yet large enough to average the noise away."""
        quiet = self._own_spacing(self.fixed) * (self.noise / constants.QUIET_NOISE) ** (2 / self.fixed.spans.sum())
        coarsest = self._free_spacings()[0] / 1.4
        return _rounded(max(self._finest(constants.JUDGED_VOXELS), min(quiet, coarsest)))

    def _trial_spacings(self) -> list[float]:
        first, second, *finer = self._free_spacings()
        return [first, second, *(spacing for spacing in finer[:-1] if spacing > 1.7 * self.judged_spacing_mm)]

    def _linear_spacings(self) -> list[float]:
        """Two levels for the search, and then up to two more."""
        last = self._finest(constants.LINEAR_VOXELS * self.preset.effort)
        side_mm = coarse_spacing(self.fixed, self.moving) * constants.SEARCH_SIDE
        first, second = (
            max(side_mm / side, last) for side in (constants.LINEAR_FIRST_SIDE, constants.LINEAR_SECOND_SIDE)
        )
        middle = [math.sqrt(second * last)] if second > 2 * last else []
        return [_rounded(spacing) for spacing in (first, second, *middle, last)]

    def _free_spacings(self) -> list[float]:
        own, other = self._own_spacing(self.fixed), self._own_spacing(self.moving)
        affordable = own * (self.fixed.voxels / self.preset.most_voxels) ** (1 / self.fixed.spans.sum())
        last = max(self.preset.coarsening * max(own, math.sqrt(own * other)), affordable)
        first = max(coarse_spacing(self.fixed, self.moving) * constants.SEARCH_SIDE / constants.FIRST_SIDE, last)
        spacings = _spacings(first, last, constants.LARGEST_ZOOM, fewest=3)
        return [spacings[0], *spacings]

    def _finest(self, most_voxels: float) -> float:
        """The same whichever scan is the fixed one: their mean spacing, if the smaller scan then has few enough voxels."""
        dimensions = self.fixed.spans.sum()
        smaller = min(grid.mean_of(grid.extent_mm) for grid in (self.fixed, self.moving))
        own = math.sqrt(self._own_spacing(self.fixed) * self._own_spacing(self.moving))
        return _rounded(max(own * self.preset.coarsening, smaller / most_voxels ** (1 / dimensions)))

    @staticmethod
    def _own_spacing(grid: Grid) -> float:
        return grid.mean_of(grid.spacing_mm)

    def _level(
        self,
        kind: Mapping[str, Any],
        spacing_mm: float,
        same_contrast: bool,
        effort: float,
        metrics: Mapping[str, float] | None,
    ) -> Deformable:
        """One kind of level, made wider, blurrier and stiffer by the noise that is left at its spacing."""
        grid, dimensions = self.fixed, self.fixed.spans.sum()
        voxels = (grid.mean_of(grid.extent_mm) / spacing_mm) ** dimensions
        noise = self.noise * math.sqrt(np.minimum(grid.spacing_mm / spacing_mm, 1)[grid.spans].prod())
        radius_vox = (
            kind["radius_vox"] if dimensions == 3 else 1.5 * kind["radius_vox"] + 0.5
        )  # a square holds few samples
        is_last = kind is constants.FINE
        field_sigma_vox = kind["field_sigma_vox"] + (0 if is_last else self.preset.stiffening_vox)
        adapted = {
            "spacing_mm": spacing_mm,
            "iterations": max(round(kind["iterations"] * effort * min(2.5e5 / voxels, 1) ** 0.3), 2),
            "metrics": metrics or kind["metrics"] | ({} if same_contrast else constants.ACROSS_CONTRASTS),
            "signed": kind["signed"] if same_contrast else 0.0,
            "radius_vox": round(radius_vox * (1 + constants.NOISE_RADIUS * noise), 1),
            "floor": round(kind.get("floor", constants.FLOOR) + constants.NOISE_FLOOR * noise**2, 5),
            "blur_vox": round(math.hypot(kind["blur_vox"], constants.NOISE_BLUR * noise), 2),
            "field_spacing_vox": min(kind["field_spacing_vox"], self.preset.field_spacing_vox),
            "field_sigma_vox": round(field_sigma_vox * (1 + constants.NOISE_STIFFNESS * noise), 2),
        }
        return Deformable(**{**kind, **adapted})


def refinement(levels: Sequence[Deformable], labelled: bool) -> list[Deformable]:
    """What follows a network. One that learnt from labels knows better than the intensities, and is only touched up."""
    if labelled:
        return [dataclasses.replace(levels[-1], anchored=True, **constants.TOUCH_UP)]
    return [dataclasses.replace(level, anchored=True) for level in levels[-2:]]


def _spacings(first: float, last: float, zoom: float, fewest: int) -> list[float]:
    steps = max(fewest - 1, math.ceil(math.log(first / last, zoom)))
    return [_rounded(first * (last / first) ** (step / steps)) for step in range(steps + 1)]


def _rounded(spacing_mm: float) -> float:
    return float(f"{spacing_mm:.6g}")
