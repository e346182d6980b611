"""How often the failure flag is raised on good runs, and on failures that are provoked.

Usage: python -m tests.benchmarks.failures SPLIT [PAIRS]

An ordinary run is good if its labels reach a Dice of 0.5. On the `train` split, it also fits the flag's weights.
"""

import collections
import dataclasses
import sys

import numpy as np
import rankreg
import torch
from rankreg.metrics.overlap import dice
from rankreg.preprocessing.normalisation import normalised
from rankreg.quality.checks import evidence_for
from rankreg.training.transforms import Noise
from scipy.optimize import minimize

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
            yield "ordinary", fixed, moving
            yield "ordinary, noisy or across contrasts", degraded(fixed, sigma or 0, n), degraded(moving, sigma, n + 1)
            yield "mirrored header", fixed, dataclasses.replace(moving, values=moving.values.flip(2 - n % 3))
            yield "wrong anatomy", fixed, other
            yield "no overlap", end_of(fixed, 1 + n % 2, False), end_of(moving, 1 + n % 2, True)


def mean_dice(result):
    truth, labels = (
        rankreg.LabelMap.read(scan.name.replace("images", "labels")) for scan in (result.fixed, result.moving)
    )
    return np.mean(list(dice(truth, result.warp(labels)).values()))


def fitted(evidence, good):
    """The weights of a logistic regression, and the threshold below which lie 4% of the good runs."""
    scaled, signs = (evidence - evidence.mean(0)) / evidence.std(0), np.where(good, 1, -1)

    def loss(w):
        return np.logaddexp(0, -signs * (scaled @ w[1:] + w[0])).sum() + w[1:] @ w[1:] / 2

    weights = (minimize(loss, np.zeros(evidence.shape[1] + 1)).x[1:] / evidence.std(0)).round(1)
    return weights, np.quantile(evidence[good] @ weights, 0.04).round(2)


if __name__ == "__main__":
    flags, evidence, good = collections.defaultdict(list), [], []
    for kind, fixed, moving in trials(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 24):
        result = rankreg.register(fixed, moving)
        good.append(kind.startswith("ordinary") and mean_dice(result) >= 0.5)
        if sys.argv[1] == "train":
            evidence.append(evidence_for(*result.scans, result.solution))
        else:
            flags["ordinary, but failed" if kind.startswith("ordinary") and not good[-1] else kind].append(
                bool(result.doubts)
            )
    for kind, raised in flags.items():
        print(f"{kind}: {sum(raised)} of {len(raised)} flagged")
    if evidence:
        print("weights and threshold:", *fitted(np.array(evidence), np.array(good)))
