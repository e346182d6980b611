"""Fusion of a whole target, box by box, so that memory follows the labels that are present and not all that exist."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rankreg.fusion.warped_atlases import Atlas, WarpedAtlases
from rankreg.geometry.grid import Box
from rankreg.preprocessing.scan import Scan

_MOST_VALUES = 4e7  # atlases × classes × voxels in one box
_SMALLEST_SIDE = 16
_REACH_VOX, _CONTEXT_VOX = 3, 4  # how far a label may grow beyond all votes, and how far a rule looks


@dataclasses.dataclass(frozen=True)
class Tile:
    box: Box
    places: Tensor  # of its classes among all ids
    probabilities: Tensor  # (class, z, y, x)


def fuse(
    target: Scan, atlases: Sequence[Atlas], ids: np.ndarray, rule: Callable[[WarpedAtlases], Tensor]
) -> Iterator[Tile]:
    """The tiles that cover all labelled voxels of `target`."""
    grid = target.grid
    votes = np.empty((len(atlases), *grid.shape), np.int16)  # the place of each atlas's nearest label
    for row, atlas in zip(votes, atlases, strict=True):
        classes = dataclasses.replace(atlas.transform, fixed=grid).warp(atlas.labels).classes
        row[:] = np.searchsorted(ids, atlas.labels.ids).astype(np.int16)[classes.cpu().numpy()]
    labelled = votes.max(0) > 0
    fineness = grid.spacing_mm[grid.spans].min() / grid.spacing_mm
    boxes = [grid.box_about(labelled, _REACH_VOX * fineness)] if labelled.any() else []
    while boxes:
        box = boxes.pop()
        first, end = np.array([(part.start, part.stop) for part in box]).T
        outer = grid.box(first - _CONTEXT_VOX * fineness, end - 1 + _CONTEXT_VOX * fineness)
        if not labelled[outer].any():
            continue
        size, divisible = votes[:, *outer].size, (end - first).max() > _SMALLEST_SIDE
        places = ids if divisible and 2 * size > _MOST_VALUES else np.union1d(np.unique_values(votes[:, *outer]), [0])
        if divisible and size * len(places) > _MOST_VALUES:
            boxes += _halves(box)
            continue
        warped_atlases = WarpedAtlases.onto(target.cropped(outer), atlases, ids[places])
        inner = [slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)]
        yield Tile(box, torch.from_numpy(places), rule(warped_atlases)[0][:, *inner].cpu())


def _halves(box: Box) -> list[Box]:
    axis = int(np.argmax([part.stop - part.start for part in box]))
    first, end = box[axis].start, box[axis].stop
    middle = (first + end) // 2
    return [(*box[:axis], half, *box[axis + 1 :]) for half in (slice(first, middle), slice(middle, end))]
