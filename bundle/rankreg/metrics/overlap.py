"""Overlap of label maps."""

import numpy as np

from rankreg.geometry.image import LabelMap


def dice(truth: LabelMap, guess: LabelMap) -> dict[int, float]:
    """The Dice coefficient of each label in `truth`, background aside. A label that `guess` lacks scores 0."""
    if not truth.grid.matches(guess.grid):
        raise ValueError(f"{truth.name} and {guess.name} lie on different grids")
    count = len(truth.ids)
    places = np.where(np.isin(guess.ids, truth.ids), np.searchsorted(truth.ids, guess.ids), 0)
    sizes, guessed, shared = np.zeros((3, count), np.int64)
    # Plane by plane, as counting widens each voxel to eight bytes.
    for true, other in zip(truth.classes.cpu().numpy(), guess.classes.cpu().numpy(), strict=True):
        labelled = (true | other) > 0
        first, second = true[labelled], places[other[labelled]]
        sizes += np.bincount(first, minlength=count)
        guessed += np.bincount(second, minlength=count)
        shared += np.bincount(first[first == second], minlength=count)
    return {int(truth.ids[k]): float(2 * shared[k] / (sizes[k] + guessed[k])) for k in range(1, count) if sizes[k]}
