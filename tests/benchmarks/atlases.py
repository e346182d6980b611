"""Dice and confidence of `segment` on real scans, and the refit of the confidence's constants.

python -m tests.benchmarks.atlases score SET TARGETS ATLASES    # targets from test/, atlases from train/
python -m tests.benchmarks.atlases fit                          # on train/ alone
"""

import sys
from pathlib import Path

import numpy as np
import rankreg
from rankreg.geometry.image import LabelMap
from scipy.optimize import least_squares

DATA = Path(__file__).parents[3] / "shared" / "data"
FITTED_ON = {"brain": (2, 10), "hippocampus": (12, 10), "heart_ed": (10, 10), "kidney_left": (8, 7)}  # targets, atlases
FEW_ATLASES = 3


def shuffled(folder, rng):
    names = rng.permutation(sorted(path.name for path in (folder / "images").iterdir()))
    return [(folder / "images" / name, folder / "labels" / name) for name in names]


def scored(target, atlases):
    """The result, and the Dice of each true label."""
    result, truth = rankreg.segment(target[0], atlases), LabelMap.read(target[1])
    found, true = result.labels.array, truth.array
    dice = {k: 2 * np.sum(found[true == k] == k) / (np.sum(found == k) + np.sum(true == k)) for k in truth.ids[1:]}
    return result, dice


def score(name, targets, atlases):
    rng = np.random.default_rng(0)
    tests, chosen = shuffled(DATA / name / "test", rng), shuffled(DATA / name / "train", rng)[: int(atlases)]
    rows = []
    for target in tests[: int(targets)]:
        result, dice = scored(target, chosen)
        errors = [abs(row["confidence"] - dice[row["label"]]) for row in result.volumes if row["label"] in dice]
        rows.append([np.mean(list(dice.values())), result.confidence, np.mean(errors), result.seconds])
    print("Dice {:.4f}, confidence {:.3f}, its error for a label {:.3f}, {:.2f} s".format(*np.mean(rows, 0)))


def fit():
    """Each set counts alike, with few atlases and with more."""
    cases = []
    for name, (targets, most) in FITTED_ON.items():
        subjects = shuffled(DATA / name / "train", np.random.default_rng(5))
        for count in (FEW_ATLASES, most):
            for n in range(targets):
                result, dice = scored(subjects[n], [*subjects[n + 1 :], *subjects[:n]][:count])
                true = np.array([dice.get(label, np.nan) for label in result.ids])
                cases.append((result.posterior.agreement, true, (targets * len(dice)) ** -0.5))

    def errors(constants):
        return np.nan_to_num(np.concatenate([w * (each.confidence(*constants) - true) for each, true, w in cases]))

    print("THINNESS_WEIGHT = {:.2f}, FUSION_GAIN = {:.2f}".format(*least_squares(errors, [0, 0]).x))


if __name__ == "__main__":
    {"score": score, "fit": fit}[sys.argv[1]](*sys.argv[2:])
