"""How often the failure flag is raised on good runs, and on failures that are provoked.

Usage: python -m tests.benchmarks.failures SPLIT [PAIRS]
"""

import collections
import dataclasses
import sys

import numpy as np
import rankreg
import torch
from rankreg.geometry.intensity import normalised
from rankreg.training.transforms import Noise

from tests.support import SHARED

SETS = {
    "hippocampus": "brain",
    "heart_ed": "heart",
    "heart_es": "heart",
    "kidney_left": "belly",
    "kidney_right": "belly",
    "abdomen": "belly",
}


def degraded(image, sigma, seed):
    values = normalised(image.values)
    if sigma is None:
        return dataclasses.replace(
            image, values=torch.from_numpy(np.interp(values, [0, 0.3, 0.65, 1], [0.4, 1, 0, 0.3])).float()
        )
    return dataclasses.replace(image, values=Noise("rician", sigma)(values, torch.Generator().manual_seed(seed)))


def end_of(image, axis, last):
    side = image.grid.shape[axis]
    box = tuple(
        slice(0, n) if a != axis else slice(int(0.55 * side), side) if last else slice(0, int(0.45 * side))
        for a, n in enumerate(image.grid.shape)
    )
    return dataclasses.replace(image, values=image.values[box].contiguous(), grid=image.grid.cropped(box))


def trials(split, pairs):
    files = {name: sorted((SHARED / name / split / "images").iterdir()) for name in SETS}
    random = np.random.default_rng(0)
    for name, region in SETS.items():
        for n in range(pairs // 2 if name == "abdomen" else pairs):
            fixed, moving = map(rankreg.Image.read, random.choice(files[name], 2, replace=False))
            other = random.choice(files[random.choice([each for each in SETS if SETS[each] != region])])
            sigma = (0.1, 0.3, None)[n % 3]
            yield "good", fixed, moving
            yield "good, noisy or across contrasts", degraded(fixed, sigma or 0, n), degraded(moving, sigma, n + 1)
            yield "mirrored header", fixed, dataclasses.replace(moving, values=moving.values.flip(2 - n % 3))
            yield "wrong anatomy", fixed, other
            yield "no overlap", end_of(fixed, 1 + n % 2, False), end_of(moving, 1 + n % 2, True)


if __name__ == "__main__":
    flags = collections.defaultdict(list)
    for kind, fixed, moving in trials(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 9):
        flags[kind].append(bool(rankreg.register(fixed, moving).doubts))
    for kind, raised in flags.items():
        print(f"{kind}: {sum(raised)} of {len(raised)} flagged")
