"""Fusion by Eq. 10 of MvMM-RegNet. Its appearance model needs a volume for each class, so it goes box by box."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rankreg.fusion.warped_atlases import WarpedAtlases, as_probabilities
from rankreg.geometry.grid import Box
from rankreg.losses import MvMMLoss
from rankreg.losses.appearance import mog
from rankreg.ops.voting import WHOLE

_CONSISTENCY_SIGMA_VOX = 0.3  # as in training; the paper's 2 would erase thin structures
_FLOOR = 0.05  # so that one atlas cannot veto a class
_EM_STEPS = 3
_MOST_VALUES = 2e7  # atlases × classes × voxels in one box
_SMALLEST_SIDE = 8
_CONTEXT_VOX = 3  # the reach of the appearance model: a gradient, and a window about it


def mvmm(atlases: WarpedAtlases, candidates: Tensor) -> Tensor:
    """The target has no labels, so its term is a mixture of Gaussians, fitted by EM under the atlases' terms."""
    rows = atlases.disputed.new_full(atlases.grid.shape, -1)  # each voxel's place among the disputed ones
    rows.view(-1)[atlases.disputed] = torch.arange(len(candidates), device=rows.device)
    target, scores = atlases.image_of(None), torch.zeros_like(candidates, dtype=torch.float32)
    for box, outer, classes in _boxes(atlases, rows):
        inner = [
            slice(part.start - whole.start, part.stop - whole.start) for part, whole in zip(box, outer, strict=True)
        ]
        disputed = rows[box] >= 0
        posterior = _posterior(atlases, target, outer, classes)[0][:, *inner][:, disputed]
        here = rows[box][disputed]
        scores[here] = ((candidates[here, :, None] == classes) * posterior.T[:, None]).sum(2)
    return as_probabilities(scores)


def _posterior(atlases: WarpedAtlases, target: Tensor, box: Box, classes: Tensor) -> Tensor:
    labels, bytes_ = (_within(atlases, each, box).permute(3, 4, 0, 1, 2) for each in (atlases.labels, atlases.shares))
    shares = target.new_zeros(atlases.count, len(classes), *labels.shape[2:])
    shares.scatter_add_(1, torch.searchsorted(classes, labels.contiguous()), bytes_ / WHOLE)
    model = MvMMLoss("ncc", atlases.sigma(_CONSISTENCY_SIGMA_VOX), floor=_FLOOR)
    consistency, appearance = model.describe(atlases.images[:, :, *box].float(), shares).chunk(2, 1)
    reached = shares.sum(1, keepdim=True)
    terms = (consistency * appearance * reached * len(classes) / 3)[None]  # one floor suits any class count
    posterior = model.posterior(terms)
    for _ in range(_EM_STEPS):
        posterior = model.posterior(torch.cat([terms, mog(target[:, :, *box], posterior)[None]], 1))
    return posterior


def _boxes(atlases: WarpedAtlases, rows: Tensor) -> Iterator[tuple[Box, Box, Tensor]]:
    """Boxes that cover the disputed voxels; each also with its context, and with the classes that are there."""
    waiting = [atlases.inner]
    while waiting:
        box = waiting.pop()
        if rows[box].max() < 0:
            continue
        first, end = np.array([(part.start, part.stop) for part in box]).T
        outer = atlases.grid.box(first - _CONTEXT_VOX, end - 1 + _CONTEXT_VOX)
        labels = _within(atlases, atlases.labels, outer)
        classes = labels.flatten().bincount().nonzero()[:, 0]
        if labels[..., 0].numel() * len(classes) > _MOST_VALUES and (end - first).max() > _SMALLEST_SIDE:
            waiting += _halves(box)
        else:
            yield box, outer, classes


def _within(atlases: WarpedAtlases, flat: Tensor, box: Box) -> Tensor:
    return flat.unflatten(0, atlases.grid.shape)[box]


def _halves(box: Box) -> list[Box]:
    axis = int(np.argmax([part.stop - part.start for part in box]))
    first, end = box[axis].start, box[axis].stop
    middle = (first + end) // 2
    return [(*box[:axis], half, *box[axis + 1 :]) for half in (slice(first, middle), slice(middle, end))]
