"""What the atlases say about the target, once they are warped onto it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.grid import Box, Grid
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.ops import filters, voting
from rankreg.ops.sampling import positions
from rankreg.preprocessing.scan import Scan

CANDIDATES = 4  # labels that compete for a voxel; even in the cortex a fifth is almost never right
_NEIGHBOUR_WEIGHT = 0.1  # so that a label which only the neighbours have is a candidate, but one of the last
_REACH = 2  # steps from a voxel that a rule may look
_CONTEXT_VOX = 5  # about the labels, for the filters that level and smooth the intensities
_INTERPOLATION_SIGMA_VOX = 6**-0.5  # the mean blur of linear interpolation
_CHUNK_VOTES = 2**16  # voxels × atlases at a time, so that their patches' weights stay in the cache
_MOST_SAMPLED = 20_000  # voxels, which are plenty for a mean, a spread or a curve
_THICK = 0.5  # an axis with less fineness runs across thick slices, whose neighbours say little about each other


class Atlas(NamedTuple):
    """An atlas on its own grids, and the map from the target to it."""

    scan: Scan
    labels: LabelMap
    transform: Transform


AtlasReader = Callable[[], Atlas]  # large atlases are read whenever they are needed, as memory would not hold them all


@dataclasses.dataclass(frozen=True)
class WarpedAtlases:
    """A box about the atlases' labels, with a margin that may overhang the target. Voxels are flat indices in it.

    A label is given by its place among all ids, its class. Nothing here grows with the number of classes.
    """

    target: Tensor  # (1, 1, z, y, x)
    images: Tensor  # (atlas, 1, z, y, x), in half precision
    labels: Tensor  # (voxel, atlas, 2): the two classes that have most of the voxel
    shares: Tensor  # (voxel, atlas, 2): how much each has. Both are zero where the atlas does not reach
    classes: int
    grid: Grid
    box: Box  # the part of the target that is covered
    inner: Box  # that same part, in `grid`

    @classmethod
    def onto(cls, scan: Scan, atlases: Sequence[AtlasReader], ids: np.ndarray) -> "WarpedAtlases":
        box = _labelled_box(scan.grid, atlases)
        margins = (_REACH * (_fineness(scan.grid) > _THICK)).tolist()
        sides = list(zip(box, margins, strict=True))
        grid = scan.grid.cropped(tuple(slice(part.start - margin, part.stop + margin) for part, margin in sides))
        inner = tuple(slice(margin, margin + part.stop - part.start) for part, margin in sides)
        target = Transform.linear(grid, scan.grid).resample(scan.values, scan.grid, grid, nearest=True)[:, :1]
        images = target.new_empty(len(atlases), 1, *grid.shape, dtype=torch.float16)
        labels = target.new_empty(grid.voxels, len(atlases), 2, dtype=torch.int16)
        shares = torch.empty_like(labels, dtype=torch.uint8)
        for index, read in enumerate(atlases):
            atlas = read()
            transform = dataclasses.replace(atlas.transform, fixed=grid).dense()
            images[index] = transform.resample(atlas.scan.values, atlas.scan.grid, grid)[0, :1]
            points = positions(*transform.lookup(atlas.labels.grid, grid, target), target)[0].flatten(1)
            labels[:, index], shares[:, index] = voting.sample_labels(_classes_among(atlas.labels, ids), points)
        return cls(target, images, labels, shares, len(ids), grid, box, inner)

    @property
    def count(self) -> int:
        return len(self.images)

    @functools.cached_property
    def disputed(self) -> Tensor:
        """The voxels of the target to which the atlases give more than one label."""
        named = self.labels.flatten(1)
        disputed = torch.zeros(self.grid.shape, dtype=torch.bool, device=named.device)
        disputed[self.inner] = (named.amin(1) != named.amax(1)).view(self.grid.shape)[self.inner]
        return disputed.flatten().nonzero()[:, 0]

    @property
    def disputed_sample(self) -> Tensor:
        return self.disputed[:: len(self.disputed) // _MOST_SAMPLED + 1]

    @functools.cached_property
    def undisputed_voxels(self) -> Tensor:
        """How many each class has."""
        first = self.labels[:, 0, 0]
        within = first.view(self.grid.shape)[self.inner].flatten()
        return within.bincount(minlength=self.classes) - first[self.disputed].bincount(minlength=self.classes)

    @functools.cached_property
    def steps(self) -> Tensor:
        """From a voxel to itself and then to its neighbours, nearest first, as (neighbour, 3)."""
        along = [(-1, 0, 1) if fine > _THICK else (0,) for fine in _fineness(self.grid)]
        return torch.tensor(sorted(itertools.product(*along), key=np.count_nonzero), device=self.target.device)

    @functools.cached_property
    def cube(self) -> Tensor:
        """`steps` as flat offsets."""
        _, height, width = self.grid.shape
        return (self.steps * self.steps.new_tensor([height * width, width, 1])).sum(1)

    @functools.cached_property
    def cross(self) -> Tensor:
        """The flat offsets of a voxel itself and of the neighbours that share a face with it."""
        return self.cube[self.steps.abs().sum(1) <= 1]

    def image_of(self, atlas: int | None) -> Tensor:
        """A warped atlas; or for None the target, blurred as much as warping has blurred the atlases."""
        if atlas is None:
            return self.smooth(self.target, _INTERPOLATION_SIGMA_VOX)
        return self.images[atlas : atlas + 1].float()

    def in_chunks(self, function: Callable[[Tensor, Tensor], Tensor], candidates: Tensor) -> Tensor:
        """A function of voxels and their candidates, for all the disputed voxels."""
        size = _CHUNK_VOTES // self.count + 1
        return torch.cat(
            [function(*chunk) for chunk in zip(self.disputed.split(size), candidates.split(size), strict=True)]
        )

    def voters(self, left_out: int | None = None) -> Tensor:
        """A weight of 1 for each atlas, and of 0 for one that is left out."""
        weights = self.target.new_ones(self.count)
        if left_out is not None:
            weights[left_out] = 0
        return weights

    def candidates(self, voxels: Tensor, voters: Tensor) -> Tensor:
        """The classes that compete for each voxel, most voted first, as (voxel, candidate)."""
        weights = torch.where(self.cross == 0, 1, _NEIGHBOUR_WEIGHT)[:, None] * voters
        count = min(CANDIDATES, self.classes)
        return voting.leading_labels(self.labels, self.shares, voxels, self.cross, weights, self.classes, count)

    def votes(self, voxels: Tensor, candidates: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        """As (voxel, offset, candidate). `weights` is one for each atlas, or (voxel, offset, atlas)."""
        if weights.ndim == 1:
            weights = weights.expand(1, len(offsets), -1)
        return voting.tally(self.labels, self.shares, voxels, offsets, weights, candidates)

    def sigma(self, finest_vox: float) -> tuple[float, ...]:
        return filters.rounded(finest_vox * _fineness(self.grid))

    def smooth(self, volumes: Tensor, sigma_vox: float) -> Tensor:
        return filters.gaussian(self.grid.shape, self.sigma(sigma_vox))(volumes)


def as_probabilities(scores: Tensor) -> Tensor:
    """Scale the second axis to sum to 1. Where nothing has a score, its first place wins."""
    total = scores.sum(1, keepdim=True)
    probabilities = scores / total.clamp_min(1e-20)
    probabilities[:, :1] += total <= 0
    return probabilities


def _fineness(grid: Grid) -> np.ndarray:
    """How many voxels along each axis make one of the finest; so lengths in voxels are the same along all."""
    return grid.spacing_mm[grid.spans].min() / grid.spacing_mm * grid.spans


def _labelled_box(grid: Grid, atlases: Sequence[AtlasReader]) -> Box:
    labelled = np.zeros(grid.shape, bool)
    for read in atlases:
        atlas = read()
        labelled |= dataclasses.replace(atlas.transform, fixed=grid).warp(atlas.labels).classes.cpu().numpy() > 0
    if not labelled.any():
        return grid.box([0, 0, 0], [1, 1, 1])
    return grid.box_about(labelled, _CONTEXT_VOX * _fineness(grid))


def _classes_among(labels: LabelMap, ids: np.ndarray) -> Tensor:
    if len(labels.ids) == len(ids):
        return labels.classes
    return torch.from_numpy(np.searchsorted(ids, labels.ids).astype(np.int16)[labels.classes.cpu().numpy()])
