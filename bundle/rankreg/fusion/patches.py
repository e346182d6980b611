"""Votes weighted by how well each atlas's patches of intensities match the target's."""

import torch
from torch import Tensor

from rankreg.fusion.warped_atlases import WarpedAtlases, as_probabilities
from rankreg.ops.voting import patch_distances
from rankreg.preprocessing.normalisation import levelled

_SHADING_SIGMA_VOX, _FLAT = 3.0, 0.05  # broader shading is taken out; a variance below _FLAT is not amplified
_GOOD_MATCH = 0.01  # a distance that noise alone gives, and below which a patch gains little more weight
_WIDE_SIGMA_VOX = 1.5  # of the patch that judges an atlas in place; a smaller one would follow the noise
_NARROW_SIGMA_VOX = 1.0  # of the patch that is searched for
_SEARCH_SIGMA_VOX = 0.8  # a match further from where registration put it counts for less
_NEIGHBOUR_WEIGHT = 0.04  # of the votes one step away, which smooths ragged boundaries


class Patches:
    """Each method gives the probabilities of the voxels' candidates in the target, or in an atlas that is left out."""

    def __init__(self, atlases: WarpedAtlases) -> None:
        self.atlases = atlases
        self.target = self._detail(atlases.image_of(None))
        self.details = self.target.new_empty(atlases.grid.voxels, atlases.count)
        for index in range(atlases.count):
            self.details[:, index] = self._detail(atlases.image_of(index))
        self.squared_steps = atlases.steps.square().sum(1)

    def in_place(self, voxels: Tensor, candidates: Tensor, left_out: int | None = None) -> Tensor:
        """Each atlas is weighted by the patch that registration put at the voxel."""
        cube, cross = self.atlases.cube, self.atlases.cross
        patch = torch.cat([cube, 2 * cube[1:]])
        window = _gaussian(torch.cat([self.squared_steps, 4 * self.squared_steps[1:]]), _WIDE_SIGMA_VOX)
        weights = self._weights(voxels, cube[:1], patch, window, left_out)
        weights = weights * torch.where(cross == 0, 1, _NEIGHBOUR_WEIGHT)[:, None]
        return as_probabilities(self.atlases.votes(voxels, candidates, cross, weights).sum(1))

    def searched(self, voxels: Tensor, candidates: Tensor, left_out: int | None = None) -> Tensor:
        """Each atlas's patches within one step vote too, each for the labels at its own centre."""
        cube = self.atlases.cube
        weights = self._weights(voxels, cube, cube, _gaussian(self.squared_steps, _NARROW_SIGMA_VOX), left_out)
        weights *= _gaussian(self.squared_steps, _SEARCH_SIGMA_VOX)[:, None]
        return as_probabilities(self.atlases.votes(voxels, candidates, cube, weights).sum(1))

    def _weights(self, voxels: Tensor, offsets: Tensor, patch: Tensor, window: Tensor, left_out: int | None) -> Tensor:
        """The inverse square of each patch's distance, as (voxel, offset, atlas)."""
        detail = self.target if left_out is None else self.details[:, left_out]
        distances = patch_distances(detail.take(voxels[:, None] + patch), self.details, voxels, offsets, patch, window)
        return distances.add_(_GOOD_MATCH).pow_(-2).mul_(self.atlases.voters(left_out))

    def _detail(self, image: Tensor) -> Tensor:
        return levelled(image, self.atlases.sigma(_SHADING_SIGMA_VOX), _FLAT).flatten()


def _gaussian(squared_steps: Tensor, sigma_vox: float) -> Tensor:
    """Weights that sum to 1."""
    return (-squared_steps / (2 * sigma_vox**2)).softmax(0)
