"""The Dice that each label is likely to have, from how well the atlases agree with it."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from rankreg.fusion.rules import vote
from rankreg.fusion.warped_atlases import WarpedAtlases
from rankreg.ops.voting import WHOLE

# On the scale of log odds. `python -m tests.benchmarks.atlases fit` refits both.
THINNESS_WEIGHT = 0.27  # thin structures agree poorly through partial volumes alone, which is no error
FUSION_GAIN = 1.1  # a fusion of many atlases is nearer to the truth than to each of them
_LIMITS = 0.02, 0.995  # log odds must stay finite
_MEASURED_ATLASES = 3  # are enough to tell how thin a structure is


class Agreement(NamedTuple):
    """Mean Dice scores, one for each class."""

    with_atlases: np.ndarray  # between the result and the warped atlases
    at_best: np.ndarray  # between a warped atlas and its own nearest labels: below 1 by its partial volumes
    atlases: int

    @classmethod
    def of(cls, atlases: WarpedAtlases, candidates: Tensor, winners: Tensor) -> "Agreement":
        """`winners` holds the class that each disputed voxel got."""
        votes, count, certain = vote(atlases, candidates), atlases.classes, atlases.undisputed_voxels
        overlap = certain + winners.bincount((votes * (candidates == winners[:, None])).sum(1), count)
        won = certain + winners.bincount(minlength=count)
        voted = certain + candidates.clamp_min(0).flatten().bincount(votes.flatten(), count)
        return cls(_dice(overlap, won + voted), _at_best(atlases), atlases.count)

    def confidence(self, thinness_weight: float = THINNESS_WEIGHT, fusion_gain: float = FUSION_GAIN) -> np.ndarray:
        log_odds = _log_odds(self.with_atlases) - thinness_weight * _log_odds(self.at_best)
        log_odds += fusion_gain * (1 - 1 / self.atlases)
        return np.where(self.with_atlases > 0, 1 / (1 + np.exp(-log_odds)), 0)


def _at_best(atlases: WarpedAtlases) -> np.ndarray:
    labels = atlases.labels[:, :_MEASURED_ATLASES].flatten(0, 1)
    shares = atlases.shares[:, :_MEASURED_ATLASES].flatten(0, 1) / WHOLE
    overlap = labels[:, 0].bincount(shares[:, 0], atlases.classes)
    nearest = labels[:, 0].bincount(minlength=atlases.classes)
    return _dice(overlap, nearest + labels.flatten().bincount(shares.flatten(), atlases.classes))


def _dice(overlap: Tensor, both_sizes: Tensor) -> np.ndarray:
    return (2 * overlap / both_sizes.clamp_min(1e-9)).cpu().numpy()


def _log_odds(dice: np.ndarray) -> np.ndarray:
    dice = dice.clip(*_LIMITS)
    return np.log(dice / (1 - dice))
