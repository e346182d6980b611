"""Block matching between two scans at one level: the evidence that the linear and elastic stages fit."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import as_batch
from rankreg.ops import filters
from rankreg.ops.blocks import match_blocks
from rankreg.ops.cubic import sample_cubic
from rankreg.ops.sampling import sample
from rankreg.preprocessing.scan import Scan
from rankreg.registration.planning import constants
from rankreg.registration.stages.stage import Stage

_TINY = 1e-12
_NO_AGREEMENT, _NO_TEXTURE = 1e-4, 1e-8
_FEW = 0.01  # of a neighbourhood's voxels


@dataclasses.dataclass(frozen=True)
class Matching(Stage):
    """A stage that takes Gauss-Newton steps on matched blocks, until a step is shorter than `tolerance_vox`."""

    is_level = True
    spacing_mm: float
    iterations: int = 10  # at most
    tolerance_vox: float = 0.03
    outlier_shifts: float = 4.0  # a block counts half if it asks for this many times the usual shift
    floor: float = 1e-3  # variance below this counts as flat
    cubic: bool = False  # interpolation; it is slower than linear, and exact to a hundredth of a voxel
    equalised: bool = True  # off for the frames of a series, in which it would amplify the air's noise
    same_contrast: bool = False  # blocks that correlate negatively then do not count


class BlockShifts(NamedTuple):
    """Weighted normal equations, `curvature · shift = slope`, for each block. Shifts are in the level's voxels."""

    slope: Tensor  # (batch, 3, block z, block y, block x)
    curvature: Tensor  # (batch, 3, 3, block z, block y, block x)
    normal: Tensor  # as `slope`; across the block's edge, in the first channel


class BlockMatcher:
    """A block counts by how well it correlates, with either sign, and by how near its shift is to the others'.

    So the fit works in any contrast, and passes over what one scan lacks or what has moved on its own.
    """

    def __init__(self, fixed: Scan, moving: Scan, level: Matching) -> None:
        levels = [scan.reduced(level.spacing_mm) for scan in (fixed, moving)]
        self.fixed, self.moving = (scan.equalised if level.equalised else scan for scan in levels)
        self.grid, self.level = self.fixed.grid, level
        self.side = constants.BLOCK_SIDE_VOX

    @property
    def block_grid(self) -> Grid:
        """A voxel for each block."""
        sides = np.minimum(self.grid.shape, self.side)
        to_voxels = np.diag([*sides, 1.0])
        to_voxels[:3, 3] = (sides - 1) / 2
        return Grid(tuple(-(-size // self.side) for size in self.grid.shape), self.grid.affine @ to_voxels)

    def __call__(self, matrices: np.ndarray, field: Tensor | None = None) -> BlockShifts:
        """For a batch of matrices (n, 4, 4), after a field on the level's grid."""
        warped = self._warped(matrices, field)
        channels = self.fixed.values.shape[1]
        if channels == 1:
            return self._shifts(self.fixed.values, warped)
        each = [self._shifts(self.fixed.values[:, c : c + 1], warped[:, [c, -1]]) for c in range(channels)]
        slopes, curvatures, normals = zip(*each, strict=True)
        return BlockShifts(torch.stack(slopes).sum(0), torch.stack(curvatures).sum(0), normals[0])

    def match_shading(self, matrix: np.ndarray, field: Tensor) -> None:
        """Give the fixed scan the moving one's shading, for scans of one contrast that are nearly aligned.

        A ramp of brightness, as in a cone beam, would make each block of faint texture ask for the same false shift.
        """
        warped = self._warped(matrix, field)
        difference, counts = warped[:, :-1] - self.fixed.values, warped[:, -1:]
        counts = counts / (1 + (difference / constants.MOST_SHADING) ** 4)  # tissue that one scan lacks is no shading
        local_mean = filters.gaussian(self.grid.shape, (constants.SHADING_SIGMA_VOX,) * 3)
        shading = local_mean(difference * counts) / (local_mean(counts) + _FEW)
        self.fixed = dataclasses.replace(self.fixed, values=self.fixed.values + shading)

    def _warped(self, matrices_mm: np.ndarray, field: Tensor | None) -> Tensor:
        """The moving scan's channels, and last how much each voxel counts."""
        matrices = as_batch(self.moving.grid.inverse @ matrices_mm @ self.grid.affine, self.fixed.values)
        if self.level.cubic:
            warped = sample_cubic(self.moving.spline, field, matrices, self.grid.shape)
        else:
            warped = sample(self.moving.values, field, matrices, self.grid.shape, coverage=True)
        if self.moving.weight is not None:
            warped[:, -1:] *= sample(self.moving.weight, field, matrices, self.grid.shape)
        if self.fixed.weight is not None:
            warped[:, -1:] *= self.fixed.weight
        return warped

    def _shifts(self, fixed: Tensor, warped: Tensor) -> BlockShifts:
        blocks = match_blocks(fixed, warped, self.side, self.level.floor)
        agreement = blocks.correlation.clamp_min(0) if self.level.same_contrast else blocks.correlation.abs()
        weight = blocks.voxels * agreement / (1 - constants.BLOCK_SHARPNESS * agreement.square())
        texture = blocks.curvature.diagonal(0, 1, 2).sum(-1) + _TINY
        pull = blocks.slope.square().sum(1).sqrt()  # the block's shift, times its texture
        usual_shift = _total(weight * pull) / (_total(weight * texture) + _TINY)
        weight = weight / (1 + (pull / (self.level.outlier_shifts * usual_shift * texture + _TINY)).square())
        # In flat air, products of such weights would underflow, which makes Intel's processors several times slower.
        weight = weight * (agreement > _NO_AGREEMENT) * (texture > _NO_TEXTURE)
        # Noise adds to a block's texture but not to its pull. This share of the curvature is the true one.
        true_share = 2 * agreement / (1 + agreement)
        curvature = blocks.curvature * (weight * true_share)[:, None, None]
        return BlockShifts(blocks.slope * weight[:, None], curvature, blocks.normal)


def times(curvature: Tensor, vectors: Tensor) -> Tensor:
    """Each block's matrix times its vector."""
    (first, second, third), (z, y, x) = curvature.unbind(2), vectors.split(1, 1)
    return (first * z).addcmul_(second, y).addcmul_(third, x)


def _total(values: Tensor) -> Tensor:
    return values.sum((1, 2, 3), keepdim=True)
