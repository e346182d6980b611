"""Atlases refined together: each is drawn towards the labels that they agree on, and then fitted near those labels.

Alone, an atlas spends its freedom on the whole image, and nothing tells it when it has matched the wrong edge.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rankreg.fusion.tiles import fuse
from rankreg.fusion.warped_atlases import Atlas, WarpedAtlases
from rankreg.geometry.grid import Grid
from rankreg.geometry.image import LabelMap
from rankreg.geometry.transform import Transform
from rankreg.ops import filters
from rankreg.preprocessing.scan import Scan
from rankreg.registration.optimizers import Diffeomorphic
from rankreg.registration.plan import Plan
from rankreg.registration.solver import optimise

_COLOURS = 3  # labels take turns at this many channels, so the cost does not grow with their number
_LABEL_CONTRAST = 0.3
_NEAR_SIGMA_VOX, _NEAR_GAIN, _FAR = 3.0, 8.0, 0.05  # a voxel's weight is the smoothed share of labels, times the gain
_AT_ONCE_VOXELS = 2e6
_FEWEST_ATLASES, _MOST_LABELLED_VOXELS = 3, 1e5


def worth_refining(target: Scan, atlases: Sequence[Atlas]) -> bool:
    """Large structures hold their own in the first registration. Refining them takes seconds, and loses a little."""
    sizes_mm = [int(atlas.labels.classes.count_nonzero()) * _voxel_mm(atlas.labels.grid) for atlas in atlases]
    return len(atlases) >= _FEWEST_ATLASES and bool(
        np.median(sizes_mm) < _MOST_LABELLED_VOXELS * _voxel_mm(target.grid)
    )


def refined_together(
    target: Scan, atlases: Sequence[Atlas], ids: np.ndarray, plan: Plan, rule: Callable[[WarpedAtlases], Tensor]
) -> list[Transform]:
    """New maps from the target to the atlases, good near the labels only. `rule` finds the consensus."""
    *coarse, fine = plan.deformable[-3:]
    coarse = [dataclasses.replace(level, metrics={"correlation": 1}) for level in coarse]
    target, colours = target.at(fine.spacing_mm), np.arange(min(len(ids), _COLOURS + 1))
    atlases = [atlas._replace(labels=_coloured(atlas.labels, ids, colours)) for atlas in atlases]
    shares = target.values.new_zeros(1, len(colours), *target.grid.shape)
    for tile in fuse(target, atlases, colours, rule):
        shares[0][:, *tile.box][tile.places] = tile.probabilities.to(shares)
    sigma_vox = filters.rounded(_NEAR_SIGMA_VOX * fine.spacing_mm / target.grid.spacing_mm)
    near = filters.gaussian(target.grid.shape, sigma_vox)(shares[:, 1:].sum(1, keepdim=True)).mul_(_NEAR_GAIN)
    if near.max() < 1:  # structures this small give too little to hold on to
        return [atlas.transform for atlas in atlases]
    weight = near.clamp_max_(1) * (1 if target.weight is None else target.weight)
    box = target.grid.box_about((near[0, 0] > _FAR).cpu().numpy(), np.ceil(sigma_vox))
    plain = dataclasses.replace(target, weight=weight).cropped(box)
    labelled, found = _with_labels(plain, shares[:, :, *box]), []
    size = batch_size(target)
    for batch in (atlases[first : first + size] for first in range(0, len(atlases), size)):
        scans = [atlas.scan.without_levels().at(fine.spacing_mm) for atlas in batch]
        members = [_with_labels(scan, _shares(atlas.labels, scan)) for scan, atlas in zip(scans, batch, strict=True)]
        drawn = optimise(labelled, members, [atlas.transform for atlas in batch], coarse, Diffeomorphic)
        found += optimise(plain, scans, drawn, [fine], Diffeomorphic)
    return found


def batch_size(target: Scan) -> int:
    """How many atlases are registered at once. Each holds its pyramid in memory meanwhile."""
    return max(int(_AT_ONCE_VOXELS * (1 if target.values.is_cpu else 30) / target.grid.voxels), 1)


def _voxel_mm(grid: Grid) -> float:
    """A voxel's volume or, in 2-D, its area."""
    return float(grid.spacing_mm[grid.spans].prod())


def _coloured(labels: LabelMap, ids: np.ndarray, colours: np.ndarray) -> LabelMap:
    places = np.searchsorted(ids, labels.ids)
    table = np.where(places > 0, (places - 1) % _COLOURS + 1, 0).astype(np.int16)
    return LabelMap(torch.from_numpy(table[labels.classes.numpy()]), colours, labels.grid)


def _shares(labels: LabelMap, scan: Scan) -> Tensor:
    in_place = Transform.linear(scan.grid, scan.grid).to(scan.values.device)
    return in_place.resample_shares(labels, labels.ids, scan.grid)[:, :-1]


def _with_labels(scan: Scan, shares: Tensor) -> Scan:
    return dataclasses.replace(scan, values=torch.cat([scan.values, _LABEL_CONTRAST * shares[:, 1:]], 1))
