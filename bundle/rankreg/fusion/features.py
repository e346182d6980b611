"""What the learned rule knows about a voxel."""

from typing import NamedTuple

import torch
from torch import Tensor

from rankreg.fusion.patches import Patches
from rankreg.preprocessing.normalisation import levelled

_CONTEXT_SIGMA_VOX = 0.7  # of the intensities two steps away; a wider view only overfits
_CONTRAST_SIGMA_VOX, _FLAT = 3.0, 0.003  # of the local contrast, which is amplified even where it is faint
_SQUARE = 9  # voxels about one in a plane. In a volume there are 27, and the wider views take only the nearest 7


class Examples(NamedTuple):
    features: Tensor  # (voxel, feature)
    candidates: Tensor  # (voxel, candidate)
    votes: Tensor  # (voxel, candidate): the plain vote


class Features:
    """Describes voxels of the target; or those of one atlas, as if it were the target and had no vote."""

    def __init__(self, patches: Patches, image_sum: Tensor, left_out: int | None = None) -> None:
        """`image_sum` is that of all the warped atlases."""
        atlases = patches.atlases
        self.patches, self.atlases, self.left_out = patches, atlases, left_out
        self.measured = atlases.disputed_sample
        image = atlases.image_of(left_out)
        self.image = self._standardised(image)
        self.context = atlases.smooth(self.image, _CONTEXT_SIGMA_VOX)
        self.contrast = levelled(image, atlases.sigma(_CONTRAST_SIGMA_VOX), _FLAT)
        self.voters_image = self._standardised(image_sum if left_out is None else image_sum - image)
        self.spread, self.centre = torch.std_mean(self._indices(self.measured), 0)

    def __call__(self, voxels: Tensor, candidates: Tensor) -> Examples:
        """Intensities about each voxel, its place, and three kinds of vote for its candidates, all near [-1, 1]."""
        cube, cross, voters = self.atlases.cube, self.atlases.cross, self.atlases.voters(self.left_out)
        ring = cube if len(cube) <= _SQUARE else cross
        views = [(self.image, cube), (self.context, 2 * ring), (self.contrast, cross), (self.voters_image, cross)]
        intensities = [volume.take(voxels[:, None] + offsets) for volume, offsets in views]
        place = (self._indices(voxels) - self.centre) / (self.spread + 1e-3)
        plain = self.atlases.votes(voxels, candidates, torch.cat([cross, 2 * cross[1:]]), voters / voters.sum())
        in_place = self.patches.in_place(voxels, candidates, self.left_out)
        searched = self.patches.searched(voxels, candidates, self.left_out)
        votes = torch.cat([plain.flatten(1), in_place, searched], 1)
        return Examples(torch.cat([*intensities, place, 2 * votes - 1], 1), candidates, plain[:, 0])

    def _standardised(self, image: Tensor) -> Tensor:
        spread, mean = torch.std_mean(image.take(self.measured))
        return (image - mean) / (spread + 1e-6)

    def _indices(self, voxels: Tensor) -> Tensor:
        _, height, width = self.atlases.grid.shape
        return torch.stack([voxels // (height * width), voxels // width % height, voxels % width], 1).float()
