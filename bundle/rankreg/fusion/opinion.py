"""A trained network's own view of the target, as one more voice in fusion. It errs elsewhere than the atlases do."""

import torch
from torch import Tensor

from rankreg.fusion.rules import Rule
from rankreg.fusion.warped_atlases import WarpedAtlases, as_probabilities
from rankreg.geometry.transform import Transform
from rankreg.ops.voting import NO_LABEL
from rankreg.preprocessing.scan import Scan

_SHARE = 0.4  # of the result; anything from 0.3 to 0.5 does as well
_LEAST_ASSENT = 0.5  # the network's mean probability for a label, where the atlases choose that label


def with_opinion(rule: Rule, classes: Scan) -> Rule:
    """`classes` is the target with a channel for the probability of each class, the background first.

    The opinion counts only if its classes turn out to be the atlases' labels, in their order.
    """

    def joint_rule(atlases: WarpedAtlases, candidates: Tensor) -> Tensor:
        probabilities = rule(atlases, candidates)
        if classes.values.shape[1] != atlases.classes:
            return probabilities
        in_place = Transform.linear(atlases.grid, classes.grid)
        in_box = in_place.resample(classes.values, classes.grid, atlases.grid, nearest=True)[0, :-1]
        opinion = in_box.flatten(1).T[atlases.disputed].gather(1, candidates.clamp_min(0)) * (candidates != NO_LABEL)
        if not _assents(opinion, probabilities, candidates):
            return probabilities
        return as_probabilities(torch.lerp(probabilities, opinion, _SHARE))

    return joint_rule


def _assents(opinion: Tensor, probabilities: Tensor, candidates: Tensor) -> bool:
    """It does not if it learnt other structures than the atlases hold, or has failed on this target."""
    best = probabilities.argmax(1, keepdim=True)
    winners, assent = candidates.clamp_min(0).gather(1, best)[:, 0], opinion.gather(1, best)[:, 0]
    return bool((winners.bincount(assent) >= _LEAST_ASSENT * winners.bincount()).all())
