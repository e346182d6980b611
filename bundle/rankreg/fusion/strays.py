"""Atlases whose registration went astray. Those that succeeded agree with each other, and failures scatter.

This is the selection of Langerak et al. (2010), with each atlas held against its nearest fellows and not against a
consensus, which many failures would spoil.
"""

from collections.abc import Sequence

import numpy as np

from rankreg.fusion.warped_atlases import AtlasReader, WarpedAtlases
from rankreg.preprocessing.scan import Scan

_FEWEST_ATLASES = 6  # among fewer, two failures can pass for agreement
_FELLOWS = 0.3  # the share of the atlases, nearest first, that each is held against
_STRAY = 0.7  # of the best agreement. On training hearts this gains 0.1 Dice where half of the atlases fail
_LEAST_BEST = 0.5  # structures too small for any atlases to agree on say nothing about them


def strays_among(target: Scan, atlases: Sequence[AtlasReader], ids: np.ndarray) -> list[int]:
    if len(atlases) < _FEWEST_ATLASES:
        return []
    coarse = target.reduced(2 * target.grid.spacing_mm[target.grid.spans].min())
    dice = _dice_between(WarpedAtlases.onto(coarse, atlases, ids))
    np.fill_diagonal(dice, np.nan)
    fellows = round(_FELLOWS * len(atlases))
    agreement = -np.sort(-dice, 1)[:, :fellows].mean(1)  # NaN for an atlas that cannot be judged, which stays
    best = np.nan_to_num(agreement).max()
    return np.flatnonzero(agreement < _STRAY * best).tolist() if best >= _LEAST_BEST else []


def _dice_between(atlases: WarpedAtlases) -> np.ndarray:
    """For each two atlases, the mean over the labels that both have, where both reach. NaN if there are none."""
    labelled = atlases.labels[:, :, 0].any(1)
    classes, reached = atlases.labels[labelled, :, 0], (atlases.shares[labelled, :, 0] > 0).float()
    total, count = np.zeros((2, atlases.count, atlases.count))
    for place in range(1, atlases.classes):
        inside = (classes == place).float()
        overlaps, sizes = (inside.T @ inside).cpu().numpy(), (inside.T @ reached).cpu().numpy()
        in_both = (sizes > 0) & (sizes.T > 0)
        total += 2 * overlaps / np.maximum(sizes + sizes.T, 1)
        count += in_both
    return np.where(count > 0, total / np.maximum(count, 1), np.nan)
