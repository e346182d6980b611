"""Which frames of a corrected series probably failed."""

import itertools
from collections.abc import Iterable

import numpy as np

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.normalisation import normalised
from rankreg.preprocessing.scan import Scan
from rankreg.registration.alignment import AlignmentScorer
from rankreg.registration.solution import scored_spacing

_UNLIKE = 0.5  # of the series' usual correlation
_WORSE = 0.9  # of the correlation before
_LEAST_USUAL = 0.25  # frames of pure noise reach about 0.1 in 3-D, and 0.2 in 2-D
_MOST_NAMED = 10


def neighbour_correlations(frames: Iterable[Image], grid: Grid) -> np.ndarray:
    """Each frame's local correlation, of either sign, with the frame before or after it: whichever is higher."""
    scans = (Scan(normalised(frame.values)[None, None], grid, grid) for frame in frames)
    spacing_mm, still = scored_spacing(grid, grid), [Transform.linear(grid, grid)]
    pairs = [AlignmentScorer(*pair, spacing_mm)(still)[0].correlation(False) for pair in itertools.pairwise(scans)]
    return np.maximum([0, *pairs], [*pairs, 0])


def doubts_about_frames(before: np.ndarray, after: np.ndarray) -> list[str]:
    """From `neighbour_correlations` of the series and of its correction."""
    usual = np.median(after)
    if usual < _LEAST_USUAL:
        return ["the corrected frames hardly resemble each other; they may not show the same anatomy"]
    failures = {
        "unlike the frames on either side": after < _UNLIKE * usual,
        "less like the frames on either side than before": after < _WORSE * before,
    }
    return [f"{_named(np.flatnonzero(failed))}: {why}" for why, failed in failures.items() if failed.any()]


def _named(frames: np.ndarray) -> str:
    listed = ", ".join(map(str, frames[:_MOST_NAMED]))
    if len(frames) > _MOST_NAMED:
        return f"frames {listed} and {len(frames) - _MOST_NAMED} more"
    return f"frames {listed}" if len(frames) > 1 else f"frame {listed}"
