"""Votes for labels, at a cost that does not grow with the number of labels.

Volumes are flattened, with the atlases' axis after the voxels': `labels` and `shares` are (voxel, atlas, 2), and hold
each atlas's two leading labels. `voxels` (n) and `offsets` are flat indices, whose sums must lie within the volume.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from rankreg.ops.dispatch import fused, helper, kernel, output
from rankreg.ops.lanes import WIDTH, if_between, load, splat, store
from rankreg.ops.sampling import neighbours

WHOLE = 255  # a share is one byte, and this is all of a voxel
NO_LABEL = -1  # fills the places that are left when there are few labels to choose from
_BLOCK = 256  # voxels that a thread takes at a time, with one scratch array


def sample_labels(classes: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The two labels with the largest trilinear shares at `points` (3, n), and those shares, both as (n, 2).

    Beyond the label map both are label 0 with no share. Where there is only one label, the second repeats it.
    """
    if not fused(points):
        return _sample_labels_torch(classes.to(points.device), points)
    labels, shares = np.empty((points.shape[1], 2), np.int16), np.empty((points.shape[1], 2), np.uint8)
    _sample_labels(classes.contiguous().numpy(), points, labels, shares)
    return torch.from_numpy(labels), torch.from_numpy(shares)


def leading_labels(
    labels: Tensor, shares: Tensor, voxels: Tensor, offsets: Tensor, weights: Tensor, classes: int, count: int
) -> Tensor:
    """The `count` labels with most votes about each voxel, best first, as (n, count). `weights` is (offset, atlas)."""
    if not fused(weights):
        near = voxels[:, None] + offsets
        votes = weights.new_zeros(len(voxels), max(classes, count))
        votes.scatter_add_(1, labels[near].flatten(1).long(), (shares[near] * weights[:, :, None]).flatten(1))
        most, leading = votes.sort(dim=1, descending=True, stable=True)
        return leading.masked_fill(most <= 0, NO_LABEL)[:, :count]
    leading_array = np.empty((len(voxels), count), np.int64)
    _leading_labels(labels.numpy(), shares.numpy(), voxels.numpy(), offsets.numpy(), weights, classes, leading_array)
    return torch.from_numpy(leading_array)


def tally(
    labels: Tensor, shares: Tensor, voxels: Tensor, offsets: Tensor, weights: Tensor, candidates: Tensor
) -> Tensor:
    """The weighted votes for each voxel's `candidates` (n, at most 8) at each offset, as (n, offset, candidate).

    `weights` is (n, offset, atlas), or (1, offset, atlas) if all voxels share them.
    """
    if not fused(weights):
        near = voxels[:, None] + offsets
        votes = shares[near] * weights[..., None] / WHOLE
        return torch.stack([(votes * (labels[near] == each.view(-1, 1, 1, 1))).sum((2, 3)) for each in candidates.T], 2)
    out = output((len(voxels), len(offsets), candidates.shape[1]))
    _tally(labels.numpy(), shares.numpy(), voxels.numpy(), offsets.numpy(), weights, candidates.float(), out)
    return out


def patch_distances(
    patches: Tensor, images: Tensor, voxels: Tensor, offsets: Tensor, patch: Tensor, window: Tensor
) -> Tensor:
    """Squared distances from `patches` (n, patch) to those of `images` (voxel, atlas), as (n, offset, atlas).

    `patch` holds the flat offsets of a patch's voxels, and `window` the weight of each.
    """
    if not fused(images):
        near = voxels[:, None] + offsets
        distances = images.new_zeros(*near.shape, images.shape[1])
        for values, step, weight in zip(patches.T, patch, window, strict=True):
            distances += weight * (images[near + step] - values[:, None, None]).square()
        return distances
    out = output((len(voxels), len(offsets), images.shape[1]))
    _patch_distances(patches, images, voxels.numpy(), offsets.numpy(), patch.numpy(), window, out)
    return out


def _sample_labels_torch(classes: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    last = points.new_tensor(classes.shape)[:, None] - 1
    inside = ((points > -0.5) & (points < last + 0.5)).all(0)[:, None]
    points = points.clamp_min(0).minimum(last)
    found, weights = [], []
    for corner in np.ndindex(2, 2, 2):
        index = points.floor() + points.new_tensor(corner)[:, None]
        found.append(classes[*index.minimum(last).long()])
        weights.append((1 - (points - index).abs()).prod(0))
    labels, weight = torch.stack(found, 1), torch.stack(weights, 1)
    totals = torch.stack([(weight * (labels == label[:, None])).sum(1) for label in found], 1)
    most, corner_of_most = totals.max(1, keepdim=True)
    first = labels.gather(1, corner_of_most)
    next_most, corner_of_next = totals.masked_fill(labels == first, 0).max(1, keepdim=True)
    share = (WHOLE * next_most / (most + next_most)).round()
    second = torch.where(share > 0, labels.gather(1, corner_of_next), first)
    return torch.cat([first, second], 1) * inside, (torch.cat([WHOLE - share, share], 1) * inside).to(torch.uint8)


@kernel
def _sample_labels(classes: Any, points: Any, labels: Any, shares: Any) -> None:
    depth, height, width = classes.shape
    for block in prange(-(-len(labels) // _BLOCK)):
        found, weights = np.empty(8, np.int16), np.empty(8, np.float32)
        for i in range(block * _BLOCK, min((block + 1) * _BLOCK, len(labels))):
            pz, py, px = points[0, i], points[1, i], points[2, i]
            if not (-0.5 < pz < depth - 0.5 and -0.5 < py < height - 0.5 and -0.5 < px < width - 0.5):
                labels[i, 0] = labels[i, 1] = shares[i, 0] = shares[i, 1] = 0
                continue
            corner, mixed = 0, False
            for z, wz in neighbours(pz, depth):
                for y, wy in neighbours(py, height):
                    for x, wx in neighbours(px, width):
                        found[corner], weights[corner] = classes[z, y, x], wz * wy * wx
                        mixed |= found[corner] != found[0]
                        corner += 1
            first, second, share = _two_leading(found, weights) if mixed else (found[0], found[0], 0)
            labels[i, 0], labels[i, 1] = first, second if share else first
            shares[i, 0], shares[i, 1] = WHOLE - share, share


@helper
def _two_leading(found: Any, weights: Any) -> tuple[Any, Any, int]:
    """Of the eight corners' labels: the two with most weight, and the second's share of their sum."""
    first, second, most, next_most = found[0], found[0], 0.0, 0.0
    for corner in range(8):
        total = 0.0
        for other in range(8):
            total += weights[other] * (found[other] == found[corner])
        if total > most:
            first, second, most, next_most = found[corner], first, total, most
        elif total > next_most and found[corner] != first:
            second, next_most = found[corner], total
    return first, second, round(WHOLE * next_most / (most + next_most))


@kernel
def _leading_labels(labels: Any, shares: Any, voxels: Any, offsets: Any, weights: Any, classes: int, out: Any) -> None:
    for block in prange(-(-len(voxels) // _BLOCK)):
        votes, named = np.zeros(classes, np.float32), np.empty(classes, np.int64)
        for i in range(block * _BLOCK, min((block + 1) * _BLOCK, len(voxels))):
            count = 0
            for o in range(len(offsets)):
                near = voxels[i] + offsets[o]
                for atlas in range(labels.shape[1]):
                    for rank in range(2):
                        label, vote = labels[near, atlas, rank], weights[o, atlas] * shares[near, atlas, rank]
                        if votes[label] == 0 and vote > 0:
                            named[count] = label
                            count += 1
                        votes[label] += vote
            for place in range(out.shape[1]):
                best, most = NO_LABEL, 0.0
                for label in named[:count]:
                    if votes[label] > most or (votes[label] == most and label < best):
                        best, most = label, votes[label]
                out[i, place] = best
                votes[max(best, 0)] = 0
            for label in named[:count]:
                votes[label] = 0


@kernel
def _tally(labels: Any, shares: Any, voxels: Any, offsets: Any, weights: Any, candidates: Any, out: Any) -> None:
    """Each candidate has a lane."""
    for i in prange(len(voxels)):
        wanted, row = load(candidates, (i, 0), NO_LABEL), min(np.int64(i), len(weights) - 1)
        for o in range(len(offsets)):
            near = np.uint64(voxels[i] + offsets[o])
            firsts = seconds = splat(0)
            for atlas in range(labels.shape[1]):
                weight = splat(weights[row, o, atlas])
                firsts = firsts + weight * if_between(shares[near, atlas, 0], -1, wanted - labels[near, atlas, 0], 1)
                seconds = seconds + weight * if_between(shares[near, atlas, 1], -1, wanted - labels[near, atlas, 1], 1)
            store(out, (i, o, 0), (firsts + seconds) * (1 / WHOLE))


@kernel
def _patch_distances(patches: Any, images: Any, voxels: Any, offsets: Any, patch: Any, window: Any, out: Any) -> None:
    """Each atlas has a lane."""
    for i in prange(len(voxels)):
        for o in range(len(offsets)):
            near = voxels[i] + offsets[o]
            for atlas in range(0, images.shape[1], WIDTH):
                distance = splat(0)
                for p in range(len(patch)):
                    difference = load(images, (near + patch[p], atlas), 0) - patches[i, p]
                    distance = distance + window[p] * difference * difference
                store(out, (i, o, atlas), distance)
