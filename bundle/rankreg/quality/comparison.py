"""A registered pair at a glance: what can be measured on coarse voxels, in a millisecond or two."""

import dataclasses
import functools
import math

import numpy as np
import torch
from scipy import ndimage

from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import Transform
from rankreg.metrics.jacobian import jacobian_determinant
from rankreg.ops.blocks import match_blocks
from rankreg.preprocessing.scan import Scan
from rankreg.quality.findings import Place
from rankreg.registration.alignment import information_between
from rankreg.registration.placement import coarse_spacing
from rankreg.registration.planning import constants

CHANCE_AGREEMENT = 0.02  # is added before agreements are compared, so that two hopeless fits count as equal
IMPLAUSIBLE_RATIO = 4  # of volumes, either way
_SIDE = {2: 48, 3: constants.LINEAR_FIRST_SIDE}  # voxels across the smaller scan. The solver has mostly made this level
_BLOCK_FLOOR = 1e-4
_MATCHED = 0.3  # a block with a lower correlation looks unrelated
_LEAST_JACOBIAN = 0.01  # stands in for that of a fold, which has no logarithm
_PLACE_SIGMA_VOX = 2
_REGION_SIGMA_BLOCKS = 1  # over a region, the pulls that noise makes cancel
_TINY = 1e-9


def size_mm(fixed: Grid, moving: Grid) -> float:
    """Across the smaller scan."""
    return constants.SEARCH_SIDE * coarse_spacing(fixed, moving)


class Comparison:
    """The fixed scan and the warped one, within the fixed body where the moving scan covers it."""

    def __init__(self, fixed: Scan, moving: Scan, transform: Transform, same_contrast: bool) -> None:
        spacing_mm = size_mm(fixed.grid, moving.grid) / _SIDE[int(fixed.grid.spans.sum())]
        self.fixed, self.moving = fixed.reduced(spacing_mm), moving.reduced(spacing_mm)
        self.grid = self.fixed.grid
        self.transform = transform
        if not transform.is_linear:
            self.transform = dataclasses.replace(transform, field=transform.field_on(self.grid), field_grid=self.grid)

        warped = self.transform.resample(self.moving.equalised.values[:, :1], self.moving.grid, self.grid)
        self._covered = warped[0, 1].cpu().numpy() > 0.5
        self._values = self.fixed.equalised.values[0, 0].cpu().numpy(), warped[0, 0].cpu().numpy()
        warped[:, 1:] *= self.fixed.foreground
        if self.moving.weight is not None:
            warped[:, 1:] *= self.transform.resample(self.moving.weight, self.moving.grid, self.grid)[:, :1]
        self.body = warped[0, 1].cpu().numpy() > 0.5

        blocks = match_blocks(self.fixed.equalised.values[:, :1], warped, constants.BLOCK_SIDE_VOX, _BLOCK_FLOOR)
        correlation, self._voxels, self._slope, self._curvature, _ = (part[0].cpu().numpy() for part in blocks)
        self._match = np.maximum(correlation, 0) if same_contrast else abs(correlation)

    @property
    def overlap(self) -> float:
        """As a share of the smaller scan."""
        fixed_size, moving_size = (grid.extent_mm[grid.spans].prod() for grid in (self.grid, self.moving.grid))
        return min(float(self._covered.mean()) * max(fixed_size / moving_size, 1), 1)

    @property
    def uncovered(self) -> float:
        """The share of the fixed body that the moving scan does not show, unless that is a slab or a crop of it."""
        return 1 - max(int(self.body.sum()) / (float(self.fixed.foreground.sum()) + _TINY), self.overlap)

    @property
    def correlation(self) -> float:
        """Over the whole body, of either sign. It says how alike the scans look from afar."""
        first, second = (values[self.body] - _mean(values, self.body) for values in self._values)
        return float(abs(first @ second) / (math.sqrt((first @ first) * (second @ second)) + _TINY))

    @functools.cached_property
    def information(self) -> float:
        """Mutual information over the overlap, in nats."""
        return information_between(*(torch.from_numpy(values[self._covered]) for values in self._values))

    @property
    def middle_agreement(self) -> float:
        """The mean square of the blocks' correlations about the middle, as scans are framed on what matters."""
        z, y, x = ((1 - ((2 * np.arange(side) + 1) / side - 1) ** 2) ** 4 for side in self._match.shape)
        return _mean(self._match**2, self._voxels * z[:, None, None] * y[:, None] * x)

    @property
    def unmatched(self) -> float:
        """The share of the body in which the scans look unrelated."""
        return 1 - _mean(self._match >= _MATCHED, self._voxels)

    @property
    def pull_vox(self) -> float:
        """How far the blocks would still shift their regions. It is near 0 once a registration has converged."""
        weight = self._voxels * self._match
        parts = weight * np.concatenate([self._slope, np.trace(self._curvature)[None]])
        regional = ndimage.gaussian_filter(parts, _REGION_SIGMA_BLOCKS, mode="constant", axes=(1, 2, 3))
        return float(np.linalg.norm(regional[:3], axis=0).sum() / (regional[3].sum() + _TINY))

    @property
    def deformation_mm(self) -> float:
        """The length of the displacement, beside the linear part, that nineteen in twenty points stay within."""
        if self.transform.is_linear:
            return 0
        shifts_mm = self.transform.field[0].cpu().numpy()[:, self.body].T * self.grid.spacing_mm
        return float(np.quantile(np.linalg.norm(shifts_mm, axis=1), 0.95))

    @functools.cached_property
    def log_jacobian(self) -> np.ndarray:
        determinant = jacobian_determinant(self.transform).cpu().numpy()
        return np.broadcast_to(np.log(np.maximum(determinant, _LEAST_JACOBIAN)), self.grid.shape)

    @property
    def distorted(self) -> float:
        """The share of the body whose volume changes implausibly."""
        return _mean(abs(self.log_jacobian) > math.log(IMPLAUSIBLE_RATIO), self.body)

    def worst_match(self) -> Place:
        blocks = np.indices(self.grid.shape) // constants.BLOCK_SIDE_VOX
        return self.place_of_most(1 - self._match[tuple(blocks)])

    def place_of_most(self, amounts: np.ndarray) -> Place:
        """The middle of the region of the body in which a map on this grid is highest."""
        nearby = ndimage.gaussian_filter(amounts * self.body, _PLACE_SIGMA_VOX, mode="constant") * self.body
        index = np.unravel_index(nearby.argmax(), nearby.shape)
        return Place.within(self.transform.fixed, self.grid.points_at(np.array(index)))


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sum(weights * values) / (weights.sum() + _TINY))
