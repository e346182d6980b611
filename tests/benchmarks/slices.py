"""2-D registration of each scan's middle labelled slice to the next one's, beside ANTs SyN with local correlation.

Usage: PEERS_PYTHON=python_with_antspyx python -m tests.benchmarks.slices DATA_FOLDER...

Both get slices with matched centres. ANTs runs with and without its affine stage, and its better mean is shown.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rankreg
import SimpleITK as sitk

from tests.support import array, field_transform, itk_dice, write

PAIRS = 12
ANTS = """
import sys, time, ants
began = time.perf_counter()
for n in range(int(sys.argv[2])):
    pair = ants.image_read(f"{n}.nii"), ants.image_read(f"{n + 1}.nii")
    start = {"initial_transform": "identity"} if sys.argv[1] == "SyNOnly" else {}
    metric = {"syn_metric": "CC", "syn_sampling": 2, "reg_iterations": (100, 50, 10)}
    files = ants.registration(*pair, sys.argv[1], **metric, **start)
    ants.apply_transforms(*pair, files["fwdtransforms"], compose=f"ants{n}")
print(time.perf_counter() - began)
"""


def middle_slice(folder, name):
    image, labels = sitk.ReadImage(folder / "images" / name), sitk.ReadImage(folder / "labels" / name, sitk.sitkUInt8)
    plane = int(np.median(np.nonzero(array(labels))[0]))
    slices = [sitk.GetImageFromArray(array(volume)[plane]) for volume in (image, labels)]
    for each in slices:
        each.SetSpacing(image.GetSpacing()[:2])
        each.SetOrigin((-np.subtract(each.GetSize(), 1) / 2 * each.GetSpacing()).tolist())
    return slices


def compare(folder, scratch):
    subjects = [middle_slice(folder, path.name) for path in sorted((folder / "images").iterdir())[: PAIRS + 1]]
    files = [write(image, scratch / f"{n}.nii") for n, (image, _) in enumerate(subjects)]
    pairs = range(len(files) - 1)

    def dice(pattern):
        fields = (field_transform(scratch / pattern.format(n)) for n in pairs)
        return np.mean([itk_dice(field, subjects[n][1], subjects[n + 1][1]) for n, field in enumerate(fields)])

    rankreg.register(*files[:2])
    began = time.perf_counter()
    for n in pairs:
        rankreg.register(files[n], files[n + 1]).transform.save(scratch / f"ours{n}.nii")
    seconds = time.perf_counter() - began
    peers = []
    for kind in ("SyN", "SyNOnly"):
        command = [os.environ["PEERS_PYTHON"], "-c", ANTS, kind, str(len(pairs))]
        peer_seconds = float(subprocess.check_output(command, cwd=scratch))
        peers.append((dice("ants{}comptx.nii.gz"), peer_seconds))
    for name, (score, total) in (("rankreg", (dice("ours{}.nii"), seconds)), ("ANTs", max(peers))):
        print(f"{folder}  {name:8} Dice {score:.3f}  {total / len(pairs):.3f} s a pair", flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            compare(Path(argument), Path(temporary))
