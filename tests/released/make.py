"""Writes 0.3.0/: what rankreg 0.3.0 stores for a few generated scans, and what it found for them.

    git worktree add OLD ddaf615
    PYTHONPATH=OLD/bundle python tests/released/make.py

Two things are changed afterwards: the folder's own path becomes {here}, and reports and TensorBoard logs are emptied.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import rankreg
import SimpleITK as sitk
from monai import bundle
from rankreg.cli import main
from rankreg.training import TrainingPairs
from rankreg.training.phantoms import phantom

HERE = Path(__file__).with_name("0.3.0").resolve()
CONFIG = Path(rankreg.__file__).parents[2] / "configs" / "train.json"
SHAPE, SPACING_MM = (12, 16, 16), 9.0
PAIR = "data/images/0.nii.gz", "data/images/1.nii.gz"


def write_scans():
    for seed in range(8):
        image, labels = phantom(seed, SHAPE, SPACING_MM)
        shift_vox = seed % 3 - 1, 2 * (seed % 2) - 1  # which gives a network much to learn
        for kind, values in (("images", image.values.numpy() / 5), ("labels", labels.array)):
            scan = sitk.GetImageFromArray(np.roll(values, shift_vox, (1, 2)).astype(np.uint8))
            scan.SetSpacing([SPACING_MM] * 3)
            Path("data", kind).mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(scan, f"data/{kind}/{seed}.nii.gz")


def train(folder, steps, **network):
    options = {f"network_def#{name}": value for name, value in network.items()}
    bundle.run("training", config_file=str(CONFIG), dataset_dir="data", output_dir=folder, steps=steps, **options)


def train_and_stop(folder):
    fetch = TrainingPairs.__getitem__

    def fetch_until_stopped(self, index):
        return fetch(self, index) if index < 14 else sys.exit()

    with mock.patch.object(TrainingPairs, "__getitem__", fetch_until_stopped), contextlib.suppress(SystemExit):
        train(folder, 10, width=2, scales=[2])


def write_found():
    """Where each result takes some points of the fixed scan, in RAS millimetres."""
    points = np.random.default_rng(0).uniform((-110, -110, 25), (-25, -25, 75), (20, 3)).round(1)
    results = {
        "network": rankreg.register(*PAIR, model="run", refine=False),
        "refined": rankreg.register(*PAIR, model="run"),
        "result": rankreg.register(*PAIR),
    }
    found = {name: result.transform(points).round(4).tolist() for name, result in results.items()}
    Path("found.json").write_text(json.dumps({"points": points.tolist(), **found}) + "\n")


def tidy():
    for path in HERE.rglob("*"):
        if path.suffix == ".html" or "tfevents" in path.name:
            path.write_text("")
        elif path.suffix == ".json":
            path.write_text(path.read_text().replace(str(HERE), "{here}"))
    for number, log in enumerate(list(HERE.rglob("*tfevents*"))):  # their names hold the machine's
        log.rename(log.with_name(f"events.out.tfevents.{number}"))


if __name__ == "__main__":
    assert rankreg.__version__ == "0.3.0"
    shutil.rmtree(HERE, ignore_errors=True)
    HERE.mkdir()
    with contextlib.chdir(HERE):
        write_scans()
        train("run", 600, width=4)
        train_and_stop("stopped_run")
        assert main(["register", *PAIR, "--moving-labels", "data/labels/1.nii.gz", "--out", "result"]) == 0
        Path("cases.csv").write_text(f"id,fixed,moving\nold,{','.join(PAIR)}\n")
        assert main(["cohort", "cases.csv", "--out", "cohort", "--workers", "1"]) == 0
        write_found()
    tidy()
