"""Overlap of label maps."""

import numpy as np

from rankreg.geometry.image import LabelMap


def dice(truth: LabelMap, guess: LabelMap) -> dict[int, float]:
    """The Dice coefficient of each label in `truth`, background aside. A label that `guess` lacks scores 0."""
    if not truth.grid.matches(guess.grid):
        raise ValueError(f"{truth.name} and {guess.name} lie on different grids")
    count = len(truth.ids)
    places = np.where(np.isin(guess.ids, truth.ids), np.searchsorted(truth.ids, guess.ids), 0)
    first, second = truth.classes.cpu().numpy().ravel(), places[guess.classes.cpu().numpy().ravel()]
    sizes, guessed = np.bincount(first, minlength=count), np.bincount(second, minlength=count)
    shared = np.bincount(first[first == second], minlength=count)
    return {int(truth.ids[k]): float(2 * shared[k] / (sizes[k] + guessed[k])) for k in range(1, count) if sizes[k]}
