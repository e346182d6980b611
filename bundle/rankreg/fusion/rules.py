"""The rules of fusion. Each gives the probabilities (voxel, candidate) of the disputed voxels' candidates."""

from collections.abc import Callable

import torch
from torch import Tensor

from rankreg.fusion.appearance import like_target
from rankreg.fusion.classifier import classify
from rankreg.fusion.mixture import mvmm
from rankreg.fusion.patches import Patches
from rankreg.fusion.warped_atlases import WarpedAtlases, as_probabilities

Rule = Callable[[WarpedAtlases, Tensor], Tensor]

_FEWEST_TEACHERS = 3  # atlases; with one left out, the others must still be able to disagree
_CLASSIFIER_SHARE = 0.6  # alone it follows its own noise; the weighted vote errs elsewhere
_KEPT_SHARE = 0.97  # of its expected volume, below which a structure is being eroded, and not just smoothed
_MOST_GAIN, _GAIN_STEPS = 2.5, 8  # a label is never raised where it is far behind


def vote(atlases: WarpedAtlases, candidates: Tensor) -> Tensor:
    """Each atlas has one vote, which it shares among the labels about the point."""
    return as_probabilities(atlases.votes(atlases.disputed, candidates, atlases.cube[:1], atlases.voters())[:, 0])


def local(atlases: WarpedAtlases, candidates: Tensor) -> Tensor:
    """Votes weighted by the inverse square of each atlas's patch distance from the target, shading aside."""
    return _without_erosion(atlases, candidates, atlases.in_chunks(Patches(like_target(atlases)).in_place, candidates))


def learned(atlases: WarpedAtlases, candidates: Tensor) -> Tensor:
    """Local weighting, corrected by a classifier that the atlases train for this one target."""
    if atlases.count < _FEWEST_TEACHERS:
        return local(atlases, candidates)
    patches = Patches(like_target(atlases))
    weighted = atlases.in_chunks(patches.in_place, candidates)
    return _without_erosion(atlases, candidates, weighted.lerp(classify(patches, candidates), _CLASSIFIER_SHARE))


def beside_vote(rule: Rule) -> Rule:
    """For atlases of another contrast. No curve makes them look quite like the target, so the plain vote has half."""
    return lambda atlases, candidates: (rule(atlases, candidates) + vote(atlases, candidates)) / 2


def _without_erosion(atlases: WarpedAtlases, candidates: Tensor, probabilities: Tensor) -> Tensor:
    """A thin structure comes second in many voxels and wins few. Its odds are raised until it keeps its volume."""
    classes, count, undisputed = candidates.clamp_min(0), atlases.classes, atlases.undisputed_voxels
    expected = undisputed + classes.flatten().bincount(probabilities.flatten(), count)
    gains = probabilities.new_ones(count)
    for _ in range(_GAIN_STEPS):
        winners = classes.gather(1, (probabilities * gains.take(classes)).max(1, keepdim=True).indices)
        won = undisputed + winners.flatten().bincount(minlength=count)
        gains = torch.clamp(gains * (_KEPT_SHARE * expected + 1) / (won + 1), 1, _MOST_GAIN)
    return as_probabilities(probabilities * gains.take(classes))


RULES: dict[str, Rule] = {"learned": learned, "local": local, "mvmm": mvmm, "vote": vote}
