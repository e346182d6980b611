"""A smooth deformation that is only as free as the scans can support."""

import dataclasses
import functools

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.ops.constants import per_axis, voxel_indices
from rankreg.ops.separable import Band, Separable
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.matching import BlockMatcher, Matching, times
from rankreg.registration.optimizers import StepGain, conjugate_gradients
from rankreg.registration.planning import constants

_TINY = 1e-20
_LEAST_PENALTY = 2e-5  # on a plain shift, which does not bend; it keeps the system solvable where no block matches


@dataclasses.dataclass(frozen=True)
class Elastic(Matching):
    """The smooth field that best explains the blocks' shifts, under a penalty on bending.

    Where no block matches, as in a lesion or outside a mask, the penalty alone carries the field through.
    """

    shortest_wave_vox: float = 16  # the field holds no finer detail
    stiffness: float = 0  # the penalty's weight. With 0 it is found: half of the blocks must predict the other half
    shear_cost: float = 1  # beside that of stretch. Below 1, tissue would sooner slide than change its volume
    matched_shading: bool = False  # broad differences of brightness are taken out first

    def __call__(self, group: ScanGroup) -> ScanGroup:
        pairs = zip(group.members, group.transforms, strict=True)
        return group.with_transforms(self._fitted(group.fixed, member, start) for member, start in pairs)

    def _fitted(self, fixed: Scan, moving: Scan, start: Transform) -> Transform:
        matcher = BlockMatcher(fixed, moving, self)
        grid, nodes = matcher.grid, matcher.block_grid
        waves = _Waves(nodes, self.shortest_wave_vox * self.spacing_mm, self.shear_cost, fixed.values)
        to_voxels = filters.from_blocks(grid.shape, matcher.side)
        voxel_mm, node_mm = (per_axis(each.spacing_mm, fixed.values) for each in (grid, nodes))
        field_mm, gain = start.field_on(nodes) * node_mm, StepGain(constants.ELASTIC_GAIN)
        if self.matched_shading:
            matcher.match_shading(start.matrix, to_voxels(field_mm / voxel_mm))
        amplitudes, stiffness = None, self.stiffness
        for _ in range(self.iterations):
            shifts = matcher(start.matrix, to_voxels(field_mm / voxel_mm))
            curvature = shifts.curvature / (voxel_mm * voxel_mm[:, None])
            scale = curvature.diagonal(0, 1, 2).mean() + _TINY
            curvature = curvature / scale
            # Each block's wish is for the whole displacement, so that the penalty sees earlier levels' work too.
            wishes = shifts.slope / (voxel_mm * scale) + times(curvature, field_mm)
            if not stiffness:
                stiffness, amplitudes = waves.cross_validated(curvature, wishes)
            amplitudes = waves.fit(curvature, wishes, stiffness, amplitudes)
            step_mm = waves.synthesis(amplitudes) - field_mm
            seen = step_mm * curvature.diagonal(0, 1, 2).movedim(-1, 1).sqrt()
            field_mm = field_mm + step_mm * float(gain(seen.flatten(1).cpu().numpy())[0])
            if seen.square().mean().sqrt() < self.tolerance_vox * self.spacing_mm:
                break
        return dataclasses.replace(start, field=field_mm / node_mm, field_grid=nodes)


class _Waves:
    """Fields as sums of cosines. These run on beyond the grid, so that a field may slope at its border."""

    def __init__(self, nodes: Grid, shortest_mm: float, shear_cost: float, like: Tensor) -> None:
        lengths = np.where(nodes.spans, np.round(constants.WAVE_MARGIN * np.array(nodes.shape)) * 2, 0) + nodes.shape
        counts = np.minimum(np.ceil(2 * lengths * nodes.spacing_mm / shortest_mm) + 1, lengths)
        self.synthesis = Separable(
            map(_cosines, nodes.shape, lengths.astype(int).tolist(), counts.astype(int).tolist())
        )
        self.analysis = self.synthesis.transposed
        self.filled = float(np.prod(nodes.shape / lengths))
        per_wave = per_axis(shortest_mm / (2 * lengths * nodes.spacing_mm), like)
        # The squared frequency along each axis, at which that axis's component stretches; and along all three.
        stretch = (voxel_indices(self.synthesis.source_shape, like) * per_wave).square()
        total = stretch.sum(1, keepdim=True)
        self.bending = total * stretch.lerp(total, shear_cost)  # 1 for the shortest wave of stretch
        self.halves = _chequered(nodes.shape, like)

    def fit(self, curvature: Tensor, wishes: Tensor, stiffness: float, start: Tensor | None) -> Tensor:
        """The amplitudes that best meet the blocks' wishes, at that cost of bending."""
        penalty = stiffness * self.bending + _LEAST_PENALTY

        def system(amplitudes: Tensor) -> Tensor:
            return self.analysis(times(curvature, self.synthesis(amplitudes))).addcmul_(penalty, amplitudes)

        target = self.analysis(wishes)
        start = torch.zeros_like(target) if start is None else start
        return conjugate_gradients(system, target, start, 1 / (penalty + self.filled), constants.SOLVER_STEPS)

    def cross_validated(self, curvature: Tensor, wishes: Tensor) -> tuple[float, Tensor]:
        """The stiffness at which each half of the blocks best predicts the other, and the amplitudes there."""
        curvatures, wishes = 2 * curvature * self.halves[:, None], 2 * wishes * self.halves
        least_error, best = np.inf, None
        for stiffness in constants.STIFFNESSES:
            amplitudes = self.fit(curvatures, wishes, stiffness, None if best is None else best[1])
            predicted = self.synthesis(amplitudes).flip(0)
            error = float((predicted * (times(curvatures, predicted) - 2 * wishes)).sum())
            if best is not None and error > least_error:
                break
            least_error, best = error, (stiffness, amplitudes)
        assert best is not None
        return best[0], best[1].mean(0, keepdim=True)


def _chequered(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Two masks (2, 1, z, y, x) that take turns. A square is several blocks wide, as neighbours share their errors."""
    black = (voxel_indices(shape, like) // constants.CHEQUER_BLOCKS).sum(1, keepdim=True) % 2
    return torch.cat([black, 1 - black])


@functools.lru_cache(maxsize=128)
def _cosines(size: int, length: int, count: int) -> Band:
    """The first `count` orthonormal cosines over `length` nodes, at the middle `size` of those."""
    places = (np.arange(size) + (length - size + 1) / 2) / length
    scales = np.sqrt(np.where(np.arange(count), 2, 1) / length)
    return Band(scales * np.cos(np.pi * places[:, None] * np.arange(count)))
