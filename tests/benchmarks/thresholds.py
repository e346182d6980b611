"""What planning measures on each kind of pair, for setting the thresholds in `planning/constants.py`.

Usage: python -m tests.benchmarks.thresholds [DATA_FOLDER] [PAIRS]

Each line gives the least, the median and the greatest value. A threshold belongs in the gap between the kinds of pair
that it must separate. Only the training splits are read.
"""

import collections
import sys
from pathlib import Path

import numpy as np
import rankreg
import SimpleITK as sitk

from tests.support import SHARED, smooth_warp

BETWEEN = ("hippocampus", "kidney_left", "heart_ed", "abdomen", "brain")
WITHIN = (("brain_contrasts", "T1", "T1"), ("brain_contrasts", "FLAIR", "T1"), ("brain_contrasts", "T1", "T2"))
WITHIN += (("pet_ct_mr", "CT", "PET"), ("pet_ct_mr", "CT", "MR"))


def pairs(data, count):
    for name in BETWEEN:
        scans = sorted((data / name / "train/images").iterdir())[: count + 1]
        yield f"two people: {name}", list(zip(scans, scans[1:], strict=False))
    hearts = (sorted((data / name / "train/images").iterdir())[:count] for name in ("heart_ed", "heart_es"))
    yield "one patient: heart", list(zip(*hearts, strict=True))
    for name, first, second in WITHIN:
        files = [(visit / f"{first}.nii.gz", visit / f"{second}.nii.gz") for visit in (data / name / "train").iterdir()]
        files = [each for each in sorted(files) if each[1].exists()][:count]
        for size_mm in (0, 8):
            yield f"one patient: {first} and {second}, warp {size_mm}", [(a, warped(b, size_mm)) for a, b in files]


def warped(path, size_mm):
    image = sitk.ReadImage(str(path), sitk.sitkFloat32)
    return sitk.Resample(image, smooth_warp(image, 0, size_mm), sitk.sitkBSpline, useNearestNeighborExtrapolator=True)


if __name__ == "__main__":
    folder, most = Path(sys.argv[1]) if sys.argv[1:] else SHARED, int(sys.argv[2]) if sys.argv[2:] else 8
    for kind, scans in pairs(folder, most):
        found = [rankreg.register(*pair).measurements for pair in scans]
        print(kind, dict(collections.Counter(each.motion for each in found)))
        values = collections.defaultdict(list)
        for each in found:
            for name, value in (vars(each) | each.agreement).items():
                if isinstance(value, float):
                    values[name].append(value)
        for name, each in values.items():
            print(f"  {name:16}", *np.percentile(each, (0, 50, 100)).round(3))
