"""The stages that suit a series, from its grid and measurements. No setting is an absolute length or intensity."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image
from rankreg.registration.matching import Matching
from rankreg.registration.planning.rules import Rules
from rankreg.registration.stages.deformable import Deformable
from rankreg.registration.stages.elastic import Elastic
from rankreg.registration.stages.frames import ToFrame, ToLowRank, ToMean
from rankreg.registration.stages.linear import Linear
from rankreg.registration.stages.stage import Stage
from rankreg.registration.stages.template import Centring
from rankreg.registration.stages.timing import Referencing, TemporalSmoothing
from rankreg.registration.stages.unfolding import Unfolding
from rankreg.registration.stages.volume import VolumeKeeping

Motion = Literal["rigid", "smooth", "free"]

# Of `contrast_change`: fMRI measures under 0.01, heartbeats up to 0.05, and a faint enhancement 0.07.
_STEADY_CONTRAST, CHANGING_CONTRAST = 0.03, 0.06
_MOST_VOXELS = 1e6  # on the finest level; more would add time and no precision
# Voxels across the coarse levels, for 2-D and 3-D frames. A slice has far fewer blocks, so it needs more.
_RIGID_SIDES = {2: (28, 40), 3: (14, 28)}
_ELASTIC_SIDE = {2: 60, 3: 36}
# A slice's levels cost little, so each step has a fresh target. It has few blocks, and can spare fewer as outliers.
_ELASTIC_LEVELS = {2: 14, 3: 4}
_ELASTIC_STEPS = {2: 1, 3: 2}
_OUTLIER_SHIFTS = {2: (4, 4), 3: (2, 1.5)}  # on the first level and on the last
_RESTRAINT = 0.05  # keeps a round body from spinning, where a coarse level shows little but its outline
_USUAL_RANK = 3  # as many as enhancement or relaxation needs; further components are mostly motion
_FEWEST_TO_BLEND = 5  # frames; a blend of fewer is hardly better than one of them, and is blurred by their motion
_RIGID_FLOOR, _ELASTIC_FLOOR = 1e-5, 1e-4  # blocks with less variance count as flat
# From the first elastic level to the last. Finer voxels add precision; finer waves would follow an enhancing edge.
_SHORTEST_WAVE_VOX = 8, 16
_SHEAR_COST = 0.3  # most tissue keeps its volume from frame to frame
# The fields may hold this many nodes, and this share of the series' voxels more. They are then 0.3 of its size, and a
# stage keeps up to three copies.
_SPARE_NODES, _NODES_A_VOXEL = 3e6, 0.1
_CYCLE_SIGMA_FRAMES = 0.5  # the least smoothing that ties the ends of a cycle together


@dataclasses.dataclass(frozen=True)
class SeriesChoices:
    """What the user has settled."""

    transform: Literal["rigid", "deformable"] = "rigid"
    deformation: Literal["smooth", "free"] | None = None  # None is found from the frames
    rank: int | None = None  # the highest; with 0, every frame's target is the mean. None is found from the frames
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


@dataclasses.dataclass(frozen=True)
class SeriesRules:
    grid: Grid
    frames: int
    measured: SeriesMeasurements
    choices: SeriesChoices

    def stages(self) -> list[Stage]:
        choices = self.choices
        stages = self._levels()
        if choices.smooth_frames or choices.cyclic:
            stages.append(TemporalSmoothing(choices.smooth_frames or _CYCLE_SIGMA_FRAMES, choices.cyclic))
        if isinstance(choices.reference, int):
            stages.append(Referencing(choices.reference))
        else:
            stages.append(Centring(rigid=True))
        if choices.tissue is not None:
            # A thin wall's Jacobian differs from grid to grid, so the last word is had on the one that is saved.
            stages.append(VolumeKeeping(choices.tissue, choices.drawn_on, node_mm=self._least_node_mm))
        return [*stages, Unfolding()]

    def _levels(self) -> list[Stage]:
        if self.measured.motion == "rigid":
            return self._rigid()
        if self.measured.motion == "smooth":
            return self._smooth()
        return self._free()

    def _rigid(self) -> list[Stage]:
        """The last level mostly ends after one step, which leaves about a tenth of its own length."""
        last = Linear(
            self._finest_mm, tolerance_vox=0.1, outlier_shifts=1, floor=_RIGID_FLOOR, cubic=True, equalised=False
        )
        ranks = [1, self._most_rank] if self._most_rank > 1 else [1]
        return [*self._roughly_rigid(), *(self._to_others(last, rank) for rank in ranks)]

    def _roughly_rigid(self) -> list[Stage]:
        first, second = (
            Linear(self._spacing_mm(side), tolerance_vox=0.1, floor=_RIGID_FLOOR, equalised=False, restraint=_RESTRAINT)
            for side in _RIGID_SIDES[self._dimensions]
        )
        return [ToFrame(first, self.measured.typical_frame), Centring(rigid=True), self._to_others(second, 1)]

    def _smooth(self) -> list[Stage]:
        """Rank starts low and rises with the levels, or the components would hold the motion that is still left."""
        count = _ELASTIC_LEVELS[self._dimensions]
        spacings = np.geomspace(self._spacing_mm(_ELASTIC_SIDE[self._dimensions]), self._finest_mm, count).tolist()
        ranks = np.linspace(1, max(self._most_rank, 1), count).round().astype(int).tolist()
        waves = np.linspace(*_SHORTEST_WAVE_VOX, count).tolist()
        outliers = np.linspace(*_OUTLIER_SHIFTS[self._dimensions], count).tolist()
        stages = self._roughly_rigid()
        for n in range(count):
            level = Elastic(
                spacings[n],
                iterations=_ELASTIC_STEPS[self._dimensions],
                outlier_shifts=outliers[n],
                floor=_ELASTIC_FLOOR,
                cubic=n == count - 1 and self._dimensions == 3,  # thick slices need it; a noisy slice does worse
                equalised=False,
                shortest_wave_vox=waves[n],
                shear_cost=_SHEAR_COST,
            )
            stages += [Centring(rigid=True), self._to_others(level, ranks[n])]
        return stages

    def _free(self) -> list[Stage]:
        """A heartbeat is itself of low rank, and blurs a mean. So every frame is registered to one sharp frame."""
        reference = self.choices.reference
        frame = reference if isinstance(reference, int) else self.measured.typical_frame
        levels = Rules(self.grid, self.grid, self.measured.noise, one_patient=True).free(same_contrast=True)
        if self.choices.tissue is None:
            return [ToFrame(self._affordable(level, level.field_spacing_vox), frame) for level in levels]
        # A thin wall needs a node at each voxel. Each level runs twice, to win back the fit that its volume has cost;
        # in steps of half the length, as longer ones would squeeze it further than can be undone.
        keeping = VolumeKeeping(self.choices.tissue, self.choices.drawn_on)
        stages: list[Stage] = []
        for level in levels:
            gentler = dataclasses.replace(level, step_vox=level.step_vox / 2)
            stages += 2 * [ToFrame(self._affordable(gentler, 1), frame), keeping]
        return stages

    def _affordable(self, level: Deformable, node_vox: float) -> Deformable:
        return dataclasses.replace(level, field_spacing_vox=max(node_vox, self._least_node_mm / level.spacing_mm))

    @property
    def _least_node_mm(self) -> float:
        """Between a field's nodes, for all frames' fields to fit in memory. It is 0 if each voxel may have one."""
        most = _SPARE_NODES / self.frames + _NODES_A_VOXEL * self.grid.voxels
        return 0 if most >= self.grid.voxels else self._spacing_mm(most ** (1 / self._dimensions))

    def _to_others(self, level: Matching, rank: int) -> Stage:
        if self.frames < _FEWEST_TO_BLEND and self.choices.rank is None:
            return ToFrame(level, self.measured.typical_frame)
        return ToLowRank(level, rank) if self._most_rank else ToMean(level)

    @property
    def _most_rank(self) -> int:
        if self.choices.rank is not None:
            return self.choices.rank
        return _USUAL_RANK if self.measured.contrast_change > _STEADY_CONTRAST else 0

    @property
    def _dimensions(self) -> int:
        return int(self.grid.spans.sum())

    @property
    def _finest_mm(self) -> float:
        return self._spacing_mm(_MOST_VOXELS ** (1 / self._dimensions))

    def _spacing_mm(self, side: float) -> float:
        """Of a level with that many voxels across, if the frames have as many."""
        own = self.grid.spacing_mm[self.grid.spans].min()
        return float(max(self.grid.mean_of(self.grid.extent_mm) / side, own))
