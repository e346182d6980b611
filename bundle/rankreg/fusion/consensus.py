"""Atlases refined together: each is drawn towards the labels that they agree on, and then fitted near those labels.

Alone, an atlas spends its freedom on the whole image, and nothing tells it when it has matched the wrong edge.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import torch

from rankreg.fusion.posterior import fuse
from rankreg.fusion.rules import Rule
from rankreg.fusion.warped_atlases import Atlas, AtlasReader
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.preprocessing.label_channels import coloured, colours_for, label_shares, with_labels
from rankreg.preprocessing.scan import Scan
from rankreg.registration.group import ScanGroup
from rankreg.registration.pipeline import Pipeline
from rankreg.registration.stages.deformable import Deformable

_NEAR_SIGMA_VOX, _NEAR_GAIN, _FAR = 3.0, 8.0, 0.05  # a voxel's weight is the smoothed share of labels, times the gain
_AT_ONCE_VOXELS = 2e6
_FEWEST_ATLASES, _MOST_LABELLED_VOXELS = 3, 1e5


def worth_refining(target: Scan, labelled_mm: Sequence[float]) -> bool:
    """Large structures hold their own in the first registration. Refining them takes seconds, and loses a little."""
    is_small = np.median(labelled_mm) < _MOST_LABELLED_VOXELS * _voxel_mm(target.grid)
    return len(labelled_mm) >= _FEWEST_ATLASES and bool(is_small)


def labelled_size_mm(labels: LabelMap) -> float:
    return int(labels.classes.count_nonzero()) * _voxel_mm(labels.grid)


def refined_together(
    target: Scan,
    atlases: Sequence[AtlasReader],
    ids: np.ndarray,
    levels: Sequence[Deformable],
    rule: Rule,
) -> list[Transform] | None:
    """New maps from the target to the atlases, good near the labels only; None if the labels are too small for that.

    `rule` finds the consensus.
    """
    *coarse, fine = levels
    target, colours = target.at(fine.spacing_mm), colours_for(ids)
    atlases = [functools.partial(_in_colours, read, ids) for read in atlases]
    consensus = fuse(target, atlases, colours, rule)
    shares = torch.stack([consensus.probability(colour) for colour in colours.tolist()])[None].to(target.values)
    sigma_vox = filters.rounded(_NEAR_SIGMA_VOX * fine.spacing_mm / target.grid.spacing_mm)
    near = filters.gaussian(target.grid.shape, sigma_vox)(shares[:, 1:].sum(1, keepdim=True)).mul_(_NEAR_GAIN)
    if near.max() < 1:  # structures this small give too little to hold on to
        return None
    weight = near.clamp_max_(1) * (1 if target.weight is None else target.weight)
    box = target.grid.box_about((near[0, 0] > _FAR).cpu().numpy(), np.ceil(sigma_vox))
    plain = dataclasses.replace(target, weight=weight).cropped(box)
    labelled = with_labels(plain, shares[:, :, *box])
    found: list[Transform] = []
    size = batch_size(target)
    for first in range(0, len(atlases), size):
        batch = [read() for read in atlases[first : first + size]]
        scans = [atlas.scan.without_levels().at(fine.spacing_mm) for atlas in batch]
        members = [
            with_labels(scan, label_shares(atlas.labels, scan)) for scan, atlas in zip(scans, batch, strict=True)
        ]
        starts = tuple(atlas.transform for atlas in batch)
        drawn = Pipeline(ScanGroup(labelled, tuple(members), starts)).then(coarse).group.transforms
        found += Pipeline(ScanGroup(plain, tuple(scans), drawn)).then([fine]).group.transforms
    return found


def _in_colours(read: AtlasReader, ids: np.ndarray) -> Atlas:
    atlas = read()
    return atlas._replace(labels=coloured(atlas.labels, ids))


def batch_size(target: Scan) -> int:
    """How many atlases are registered at once. Each holds its pyramid in memory meanwhile."""
    return max(int(_AT_ONCE_VOXELS * (1 if target.values.is_cpu else 30) / target.grid.voxels), 1)


def _voxel_mm(grid: Grid) -> float:
    """A voxel's volume or, in 2-D, its area."""
    return float(grid.spacing_mm[grid.spans].prod())
