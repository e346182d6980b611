"""Kill a cohort and a training run at random moments, resume each, and compare with runs that were left alone.

Usage: python -m tests.benchmarks.kills [KILLS]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from tests.support import ROOT, array, make_folder


def with_kills(command, kills, progress):
    """Each kill comes a random moment after the run has written something new, so that it lands in the work."""
    chance, done = random.Random(0), 0
    for _ in range(kills):
        before, process = progress(), subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while progress() == before and process.poll() is None:
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.5))
        if process.poll() is not None:
            break
        process.kill()
        process.wait()
        done += 1
    else:
        subprocess.run(command, check=True, capture_output=True)
    return done


def cohort(folder, kills):
    lines = (
        f"{n},data/images/case{n % 14:02d}.nii.gz,data/images/case{(3 * n + 1) % 14:02d}.nii.gz"
        for n in range(7 * kills)
    )
    (folder / "cases.csv").write_text("\n".join(["id,fixed,moving", *lines]))
    command, whole, killed = (
        [sys.executable, "-m", "rankreg", "cohort", folder / "cases.csv", "--out"],
        folder / "a",
        folder / "b",
    )
    subprocess.run([*command, whole], check=True, capture_output=True)
    done = with_kills([*command, killed], kills, lambda: set(killed.glob("cases/[!.]*")))
    names = [{path.relative_to(top) for path in top.rglob("*")} for top in (whole, killed)]
    assert names[0] == names[1], "a partial file is left"
    assert (whole / "summary.csv").read_bytes() == (killed / "summary.csv").read_bytes()
    assert all((array(whole / name) == array(killed / name)).all() for name in names[0] if name.suffix == ".gz")
    print(f"cohort: the same results after {done} kills")


def training(folder, kills):
    command = [sys.executable, "-m", "monai.bundle", "run", "training", "--config_file", ROOT / "configs/train.json"]
    command += [
        "--dataset_dir",
        folder / "data",
        "--steps",
        str(25 * kills),
        "--train#handlers#0#every_seconds",
        "0.1",
        "--output_dir",
    ]
    whole, killed = folder / "c", folder / "d"
    subprocess.run([*command, whole], check=True, capture_output=True)
    done = with_kills([*command, killed], kills, lambda: [path.stat().st_mtime_ns for path in killed.glob("resume.pt")])
    first, second = (torch.load(top / "models/model.pt") for top in (whole, killed))
    assert all(first[name].equal(second[name]) for name in first)
    assert not list(killed.rglob(".partial*"))
    print(f"training: the same weights after {done} kills")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_folder(Path(scratch, "data"))
        for check in (cohort, training):
            check(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 20)
