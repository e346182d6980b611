"""The stages that suit a pair, from its grids and measurements. No setting is an absolute length or intensity."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.registration.placement import coarse_spacing
from rankreg.registration.planning import constants
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.elastic import Elastic
from rankreg.registration.stages.focal import FocalChange
from rankreg.registration.stages.initialization import Initialization, Rescaling, Selection
from rankreg.registration.stages.linear import Kind, Linear, LinearDescent
from rankreg.registration.stages.preparation import BlankRim
from rankreg.registration.stages.residual import LearnedAlignment
from rankreg.registration.stages.stage import Stage

Metrics = Mapping[str, float] | None  # a user's, in place of each level's own


@dataclasses.dataclass(frozen=True)
class Rules:
    fixed: Grid
    moving: Grid
    noise: float
    preset: constants.Preset = constants.PRESETS["default"]
    detailed: bool = False  # the scans have fine detail that corresponds, as the cortex of two brains does
    one_patient: bool = False  # in one contrast
    close_start: bool = False  # a linear fit takes the place of the coarsest free levels

    def best_rigid(self) -> list[Stage]:
        """From many starts to the best rigid fit at a coarse level."""
        first, second = self._linear_spacings[:2]
        return [
            Linear(first, **constants.LINEAR_FIRST),
            Selection(second, keep=constants.FINALISTS, equalised=True),
            Linear(second, **constants.LINEAR_SECOND),
            Selection(second, equalised=True),
        ]

    def rigid_by_mind(self) -> list[Stage]:
        """From the plain starts. MIND reaches further than blocks where little but faint edges is shared."""
        first, second = self._linear_spacings[:2]
        return [
            Initialization(search=False),
            LinearDescent(first, **constants.MIND_DESCENT),
            LinearDescent(second, **constants.MIND_DESCENT),
            Linear(second, **constants.LINEAR_UNRESTRAINED),
            Selection(second, equalised=True),
        ]

    def best_affine(self) -> list[Stage]:
        """From the best rigid fit, at three sizes, to the best affine one at the same level."""
        first, second = self._linear_spacings[:2]
        return [
            Rescaling(),
            Linear(first, **constants.LINEAR_FIRST, transform="affine"),
            Selection(second, keep=2, equalised=True),
            Linear(second, **constants.LINEAR_SECOND, transform="affine"),
            Selection(second, equalised=True),
        ]

    def affine_from_all_starts(self) -> list[Stage]:
        """Beside a larger template no rigid fit is good, so the best of them may lie at any turn."""
        rescaling, *fit = self.best_affine()
        shortlist = Selection(self._linear_spacings[0], keep=constants.RESCALED_STARTS, equalised=True)
        return [Initialization(), rescaling, shortlist, *fit]

    def closer_affine(self) -> Stage:
        return Linear(self._linear_spacings[2], **constants.LINEAR_CLOSER, transform="affine")

    def blank_rim(self) -> Stage:
        return BlankRim(round(constants.SKULL_RIM * self.coarse_spacing_mm, 6))

    def linear(self, kind: Kind, same_contrast: bool) -> list[Linear]:
        """After `best_rigid`. The last level is fitted in both directions, to a hundredth of a voxel."""
        *middle, last = self._linear_spacings[2 if kind == "rigid" else 1 :]
        shared: constants.Settings = {"transform": kind, "same_contrast": same_contrast}
        levels = [Linear(spacing, **constants.LINEAR_MIDDLE, **shared) for spacing in middle]
        final = constants.LINEAR_LAST_IF_BLURRED if self.one_is_blurred else constants.LINEAR_LAST
        return [*levels, Linear(last, **final, **shared, edge_offset=not same_contrast)]

    def linear_descent(self, kind: Kind, metrics: Metrics) -> list[Stage]:
        """A linear fit under a user's own terms, which block matching cannot take."""
        settings: constants.Settings = constants.LINEAR_DESCENT | {
            "metrics": metrics or {"correlation": 1},
            "transform": kind,
        }
        return [LinearDescent(spacing, **settings) for spacing in self._linear_spacings[1:]]

    def by_information(self, kind: Kind) -> list[Stage]:
        spacings = dict.fromkeys([self._linear_spacings[1], min(self._linear_spacings[1], self.information_spacing_mm)])
        settings: constants.Settings = constants.LINEAR_DESCENT | {"metrics": {"mi": 1}, "transform": kind}
        return [LinearDescent(spacing, **settings) for spacing in spacings]

    @property
    def information_spacing_mm(self) -> float:
        return self._finest(constants.INFORMATION_VOXELS)

    def smooth_trial(self) -> list[Stage]:
        spacing_mm = min(self._free_spacings[self.trial_levels - 1], 2 * self.judged_spacing_mm)
        return [Elastic(spacing_mm, **constants.ELASTIC_TRIAL)]

    def smooth(self, same_contrast: bool, nearly_rigid: bool = False) -> list[Elastic]:
        last = self._finest(constants.ELASTIC_VOXELS * self.preset.effort)
        *coarse, _ = _spacings(max(self._linear_spacings[1], last), last, fewest=2)
        shared: constants.Settings = {"same_contrast": same_contrast, "matched_shading": same_contrast}
        first = constants.ELASTIC_COARSE | shared
        final = constants.ELASTIC_LAST | constants.ELASTIC_DETAIL[same_contrast] | shared
        if nearly_rigid:  # nothing has far to go, so large shifts are outliers from the start
            first["outlier_shifts"] = final["outlier_shifts"]
        return [*(Elastic(spacing, **first) for spacing in coarse), Elastic(last, **final)]

    def focal(self) -> tuple[Stage, list[Deformable]]:
        """What finds a focal change after a smooth fit, and the levels that follow it."""
        last = self._finest(constants.ELASTIC_VOXELS * self.preset.effort)
        spacings = [_rounded(constants.FOCAL_ZOOM * last), last]
        return FocalChange(last), [self._level(constants.FOCAL, spacing, True, 1, True) for spacing in spacings]

    def stiff_descent(self, same_contrast: bool, metrics: Metrics) -> list[Stage]:
        """A smooth deformation under a user's own terms."""
        settings = constants.STIFF | ({"metrics": metrics} if metrics else {})
        return [self._level(settings, spacing, same_contrast, 1, not metrics) for spacing in self._free_spacings[-2:]]

    def free(self, same_contrast: bool, metrics: Metrics = None) -> list[Deformable]:
        spacings = self._free_spacings
        # Beside a large image's fine levels the coarse ones cost little, and have further to go.
        effort = min(self.preset.effort, 1) * min(max(spacings[0] / spacings[-1] / 2.3, 1) ** 0.7, 3)
        kinds = [kind | {"metrics": metrics} if metrics else kind for kind in self._free_kinds()]
        levels = zip(kinds, spacings, strict=True)
        return [self._level(kind, spacing, same_contrast, effort, not metrics) for kind, spacing in levels]

    def _free_kinds(self) -> list[constants.Settings]:
        middles = len(self._free_spacings) - 3
        if self.detailed:
            coarse = [constants.DETAILED_COARSE, *[constants.DETAILED_MIDDLE] * middles]
            if not self.fixed.spans.all():
                coarse = [kind | constants.DETAILED_IN_A_SLICE for kind in coarse]
            return [constants.FIRST, *coarse, constants.DETAILED_FINE]
        middle, fine = constants.MIDDLE, constants.FINE
        if self.one_patient:
            middle, fine = constants.ONE_PATIENT_MIDDLE, constants.ONE_PATIENT_FINE
        if self.preset.thorough:
            middle = middle | constants.THOROUGH
        # The trials' levels stay as they are, and so does all that is decided by them.
        tried = [constants.FIRST, constants.COARSE, *[constants.MIDDLE] * (self.trial_levels - 2)]
        early: list[constants.Settings] = [*tried, *[middle] * (middles + 2 - len(tried))]
        stiffened = [kind | {"field_sigma_vox": kind["field_sigma_vox"] + self.preset.stiffening_vox} for kind in early]
        return [*stiffened, fine]

    def on_classes(self) -> list[Stage]:
        """After the solver, on a network's class probabilities. Far from the structures, the field stays as it is."""
        levels = self.free(same_contrast=True)[1:]
        return [LearnedAlignment(**dataclasses.asdict(level) | constants.ON_CLASSES, on="classes") for level in levels]

    def on_both(self) -> Stage:
        """After a network's correction, the finest detailed level again, which now sees its classes too."""
        level = [*self.free(same_contrast=True), *self.finer_detail()][-1]
        return LearnedAlignment(**dataclasses.asdict(level) | constants.ON_BOTH, on="both")

    def on_denoised(self, same_contrast: bool) -> list[Stage]:
        """After the solver, on the scans as a network has denoised them. They are only partly known, so it is stiff."""
        levels = [dataclasses.asdict(level) for level in self.free(same_contrast)[-2:]]
        stiffer = [
            level | {"field_sigma_vox": constants.DENOISED_STIFFNESS * level["field_sigma_vox"]} for level in levels
        ]
        return [LearnedAlignment(**level, on="denoised") for level in stiffer]

    def finer_detail(self) -> list[Deformable]:
        """A few steps on the scans' own voxels, where the usual budget stops short of them."""
        wider = self.preset._replace(most_voxels=constants.DETAILED_BUDGET * self.preset.most_voxels)
        spacing_mm = dataclasses.replace(self, preset=wider)._free_spacings[-1]
        if spacing_mm > constants.WORTH_A_LEVEL * self._free_spacings[-1]:
            return []
        return [self._level(constants.FINER_DETAIL, spacing_mm, True, 1, True)]

    def detail_across_contrasts(self) -> Deformable:
        return self._level(constants.DETAILED_ACROSS_CONTRASTS, self._free_spacings[-1], False, 1, own_metrics=False)

    def shortlist(self, same_contrast: bool) -> list[Stage]:
        return [Selection(self.coarse_spacing_mm, constants.FINALISTS, same_contrast)]

    def challengers(self, same_contrast: bool) -> list[Stage]:
        """An affine fit of the starts so far. The plain starts get none: on crops it often fits well and ends badly."""
        first = self._level(constants.FIRST, self.coarse_spacing_mm, same_contrast, 1, True)
        steps = constants.CHALLENGER_STEPS[same_contrast]
        return [LinearDescent(first.spacing_mm, steps, first.step_vox, first.metrics, first.signed, transform="affine")]

    def competition(self, first: Deformable, same_contrast: bool, rejoin: bool) -> list[Stage]:
        """The plain starts, with any challengers, run through the first free level. The best goes on."""
        selection = Selection(self.coarse_spacing_mm / 2, same_contrast=same_contrast)
        return [Initialization(search=False, rejoin=rejoin), first, selection]

    def group_levels(self, same_contrast: bool) -> list[Deformable]:
        """Each level runs twice, as the template sharpens."""
        *early, last = self.free(same_contrast)
        if same_contrast and not self.detailed:
            early = [dataclasses.replace(level, **constants.TO_A_BLURRED_MEAN) for level in early]
        return [level for level in (*early, last) for _ in range(2)]

    def towards_consensus(self, same_contrast: bool) -> list[Deformable]:
        """For atlases that are refined together: two levels that see their labels too, and the finest."""
        *coarse, last = self.free(same_contrast)[-3:]
        return [*(dataclasses.replace(level, metrics={"correlation": 1}) for level in coarse), last]

    @property
    def is_small(self) -> bool:
        return self.fixed.voxels < constants.SMALL_VOXELS

    @property
    def one_is_blurred(self) -> bool:
        finer, coarser = sorted(np.median(grid.spacing_mm[grid.spans]) for grid in (self.fixed, self.moving))
        return coarser > constants.BLURRED * finer

    @property
    def alike_strain(self) -> float:
        """Two people's fine detail can be matched below this strain. With few voxels, it must be lower still."""
        side, dimensions = self.fixed.mean_of(np.array(self.fixed.shape)), int(self.fixed.spans.sum())
        return constants.ALIKE_STRAIN[dimensions] * float(np.interp(side, *constants.STRAIN_BY_SIDE, left=0))

    @property
    def trial_levels(self) -> int:
        """How many of the free levels are coarse enough to be judged on finer detail, which they have not seen."""
        least_mm = constants.UNSEEN_ZOOM * self.judged_spacing_mm
        return 2 + sum(spacing > least_mm for spacing in self._free_spacings[2:-1])

    @functools.cached_property
    def coarse_spacing_mm(self) -> float:
        return _rounded(coarse_spacing(self.fixed, self.moving))

    @property
    def first_free_spacing_mm(self) -> float:
        return self._free_spacings[0]

    @property
    def blob_spacing_mm(self) -> float:
        """At which the scans are compared for missing tissue: about 40 voxels across."""
        return max(_rounded(self.coarse_spacing_mm / 3), self._finest(math.inf))

    @functools.cached_property
    def judged_spacing_mm(self) -> float:
        """Trials are compared on voxels that are fine, yet large enough to average the noise away."""
        quiet = _own_spacing(self.fixed) * (self.noise / constants.QUIET_NOISE) ** (2 / self.fixed.spans.sum())
        coarsest = self._free_spacings[0] / 1.4
        return _rounded(max(self._finest(constants.JUDGED_VOXELS), min(quiet, coarsest)))

    @functools.cached_property
    def _linear_spacings(self) -> list[float]:
        """Two levels for the search, and then one or two more."""
        last = self._finest(constants.LINEAR_VOXELS * self.preset.effort)
        side_mm = self.coarse_spacing_mm * constants.SEARCH_SIDE
        first = max(side_mm / constants.LINEAR_FIRST_SIDE, last)
        second = max(side_mm / constants.LINEAR_SECOND_SIDE, last)
        middle = [math.sqrt(second * last)] if second > 2 * last else []
        return [_rounded(spacing) for spacing in (first, second, *middle, last)]

    @functools.cached_property
    def _free_spacings(self) -> list[float]:
        """The first two levels share one."""
        own, other = _own_spacing(self.fixed), _own_spacing(self.moving)
        affordable = own * (self.fixed.voxels / self.preset.most_voxels) ** (1 / self.fixed.spans.sum())
        last = max(self.preset.coarsening * max(own, math.sqrt(own * other)), affordable)
        side = constants.CLOSE_FIRST_SIDE if self.close_start else constants.FIRST_SIDE
        first = max(self.coarse_spacing_mm * constants.SEARCH_SIDE / side, last)
        spacings = _spacings(first, last, fewest=3)
        return [spacings[0], *spacings]

    def _finest(self, most_voxels: float) -> float:
        """The same whichever scan is the fixed one: their mean spacing, unless the smaller then has too many voxels."""
        smaller = min(grid.mean_of(grid.extent_mm) for grid in (self.fixed, self.moving))
        own = math.sqrt(_own_spacing(self.fixed) * _own_spacing(self.moving))
        return _rounded(max(own * self.preset.coarsening, smaller / most_voxels ** (1 / self.fixed.spans.sum())))

    def _level(
        self, kind: constants.Settings, spacing_mm: float, same_contrast: bool, effort: float, own_metrics: bool
    ) -> Deformable:
        """One kind of level, made wider, blurrier and stiffer by the noise that is left at its spacing."""
        grid, dimensions = self.fixed, int(self.fixed.spans.sum())
        voxels = (grid.mean_of(grid.extent_mm) / spacing_mm) ** dimensions
        noise = self.noise * math.sqrt(np.minimum(grid.spacing_mm / spacing_mm, 1)[grid.spans].prod())
        if own_metrics and not same_contrast:
            kind = _across_contrasts(kind)
        radius_vox = kind["radius_vox"]
        if dimensions == 2:  # a square holds few samples
            radius_vox = 1.5 * radius_vox + 0.5
        adapted = {
            "spacing_mm": spacing_mm,
            "iterations": max(round(kind["iterations"] * effort * min(2.5e5 / voxels, 1) ** 0.3), 2),
            "signed": kind["signed"] if same_contrast else 0.0,
            # Two contrasts' gradients may cancel.
            "symmetric": tuple(name for name in kind.get("symmetric", ()) if same_contrast or name == "mind"),
            "radius_vox": round(radius_vox * (1 + constants.NOISE_RADIUS * noise), 1),
            "floor": round(kind["floor"] + constants.NOISE_FLOOR * noise**2, 5),
            "blur_vox": round(math.hypot(kind["blur_vox"], constants.NOISE_BLUR * noise), 2),
            "field_sigma_vox": round(kind["field_sigma_vox"] * (1 + constants.NOISE_STIFFNESS * noise), 2),
        }
        return Deformable(**kind | adapted)


def refinement(levels: Sequence[Deformable], labelled: bool) -> list[Deformable]:
    """What follows a cascade. One that learnt from labels knows better than the intensities, and is only touched up."""
    if labelled:
        return [dataclasses.replace(levels[-1], anchored=True, **constants.TOUCH_UP)]
    return [dataclasses.replace(level, anchored=True) for level in levels[-2:]]


def _across_contrasts(kind: constants.Settings) -> constants.Settings:
    terms = constants.LAST_ACROSS_CONTRASTS if kind == constants.FINE else constants.ACROSS_CONTRASTS
    scaled = {name: factor * kind[name] for name, factor in constants.FACTORS_ACROSS_CONTRASTS.items()}
    return kind | terms | scaled | {"radius_vox": max(scaled["radius_vox"], constants.LEAST_RADIUS_VOX)}


def _own_spacing(grid: Grid) -> float:
    return grid.mean_of(grid.spacing_mm)


def _spacings(first: float, last: float, fewest: int) -> list[float]:
    steps = max(fewest - 1, math.ceil(math.log(first / last, constants.LARGEST_ZOOM)))
    return [_rounded(first * (last / first) ** (step / steps)) for step in range(steps + 1)]


def _rounded(spacing_mm: float) -> float:
    return float(f"{spacing_mm:.6g}")
