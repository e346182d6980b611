"""What the atlases say about one box of the target."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan

_INTERPOLATION_SIGMA_VOX = 6**-0.5  # the mean blur of linear interpolation


class Atlas(NamedTuple):
    """An atlas on its own grids, and the map from the target to it."""

    scan: Scan
    labels: LabelMap
    transform: Transform


@dataclasses.dataclass(frozen=True)
class WarpedAtlases:
    target: Tensor  # (1, 1, z, y, x), blurred as much as warping has blurred the atlases
    images: Tensor  # (atlas, 1, z, y, x)
    shares: Tensor  # (atlas, class, z, y, x): soft labels, warped once. All are zero where an atlas does not reach
    grid: Grid

    @classmethod
    def onto(cls, scan: Scan, atlases: Sequence[Atlas], ids: np.ndarray) -> "WarpedAtlases":
        target, grid = scan.values, scan.grid
        images = torch.cat(
            [atlas.transform.resample(atlas.scan.values, atlas.scan.grid, grid)[:, :1] for atlas in atlases]
        )
        shares = target.new_empty(len(atlases), len(ids), *grid.shape)
        for row, atlas in zip(shares, atlases, strict=True):
            warped = atlas.transform.resample_shares(atlas.labels, ids, grid)[0]
            torch.mul(warped[:-1], warped[-1], out=row)
        warped_atlases = cls(target, images, shares, grid)
        return dataclasses.replace(warped_atlases, target=warped_atlases.smooth(target, _INTERPOLATION_SIGMA_VOX))

    @property
    def fineness(self) -> np.ndarray:
        """How many voxels along each axis make one of the finest; so lengths in voxels are the same along all."""
        return self.grid.spacing_mm[self.grid.spans].min() / self.grid.spacing_mm * self.grid.spans

    def sigma(self, finest_vox: float) -> tuple[float, ...]:
        return filters.rounded(finest_vox * self.fineness)

    def smooth(self, volumes: Tensor, sigma_vox: float) -> Tensor:
        return filters.gaussian(self.grid.shape, self.sigma(sigma_vox))(volumes)


def as_probabilities(scores: Tensor) -> Tensor:
    """Scale (batch, class, z, y, x) to sum to 1. Where nothing has a score, the background wins."""
    total = scores.sum(1, keepdim=True)
    probabilities = scores / total.clamp_min(1e-20)
    probabilities[:, :1] += total <= 0
    return probabilities
