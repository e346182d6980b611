"""The time and memory of a whole process, and the folders of scans that benchmarks give it."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

RANKREG = sys.executable, "-m", "rankreg"
# A process begins with its parent's peak memory as its own, so a small parent stands between.
_PARENT = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Run(NamedTuple):
    seconds: float
    peak_gb: float  # of its largest process
    lines: list[str]  # that it printed


def run(*words, **options):
    done = subprocess.run([sys.executable, "-S", "-c", _PARENT, *words], capture_output=True, text=True, **options)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)}\n{done.stderr}")
    *lines, last = done.stdout.splitlines()
    seconds, kibibytes = map(float, last.split())
    return Run(seconds, kibibytes * 1024 / 1e9, lines)


def command(line, **options):
    """A rankreg command whose words hold no spaces."""
    return run(*RANKREG, *line.split(), **options)


def link_subjects(folder, source, count):
    """The first subjects of a data folder, as 0.nii.gz, 1.nii.gz and so on."""
    for kind in ("images", "labels"):
        Path(folder, kind).mkdir(parents=True)
        for number, path in enumerate(sorted((source / kind).iterdir())[:count]):
            Path(folder, kind, f"{number}.nii.gz").symlink_to(path)


def write_pairs(path, folder, count):
    """A cohort's list of each subject with the next."""
    subjects = len(list(Path(folder, "images").iterdir()))
    scans = [f"{folder}/images/{number % subjects}.nii.gz" for number in range(count + 1)]
    Path(path).write_text("id,fixed,moving\n" + "".join(f"{n},{scans[n]},{scans[n + 1]}\n" for n in range(count)))


def write_points(path, image, count):
    """Random points in the middle of an ITK image, in RAS."""
    indices = np.random.default_rng(0).uniform(0.25, 0.75, (count, 3)) * image.GetSize()
    points = np.array([image.TransformContinuousIndexToPhysicalPoint(index) for index in indices.tolist()])
    np.savetxt(path, points * [-1, -1, 1], "%.3f", ",", header="x,y,z", comments="")
