"""Curves from one scan's brightness to another's. Each is a table over [0, 1], fitted to samples of aligned voxels."""

import numpy as np
import torch
from torch import Tensor

LEVELS = np.linspace(0, 1, 1024)
_QUANTILES = np.linspace(0, 1, 17)
_BINS = 24


def histogram_curve(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The rising curve that gives the source the target's histogram."""
    return _through(np.quantile(source, _QUANTILES), np.quantile(target, _QUANTILES))


def predicting_curve(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The target's usual value at each of the source's. It may rise and fall, as it does between two contrasts."""
    bins = np.array_split(np.argsort(source, kind="stable"), min(_BINS, len(source)))
    knots = np.array([source[part].mean() for part in bins])
    curve = _through(knots, np.array([np.median(target[part]) for part in bins]))
    # Misalignment draws every prediction towards the mean, so the target's spread is given back.
    return np.interp(curve, LEVELS, histogram_curve(np.interp(source, LEVELS, curve), target))


def bend(curve: np.ndarray, source: np.ndarray) -> float:
    """The share of the curve's spread, over those values, that no rising line explains. It is from 0 to 1."""
    mapped = np.interp(source, LEVELS, curve)
    if not (source.std() and mapped.std()):
        return 0
    return float(np.sqrt(1 - np.corrcoef(source, mapped)[0, 1].clip(0, 1) ** 2))


def through_curve(values: Tensor, curve: np.ndarray) -> Tensor:
    levels = (values.float() * (len(LEVELS) - 1)).round_().int().clamp_(0, len(LEVELS) - 1)
    return torch.from_numpy(curve).to(values).index_select(0, levels.flatten()).view_as(values)


def _through(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Knots that coincide, as in a clipped or flat part, share the mean of their values."""
    distinct, places, counts = np.unique(knots, return_inverse=True, return_counts=True)
    return np.interp(LEVELS, distinct, np.bincount(places, values) / counts)
