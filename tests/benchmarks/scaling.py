"""Whole commands at large sizes, and on a busy machine: their wall time and peak memory.

python -m tests.benchmarks.scaling overhead DATA   # what `register` adds to its solver at 1 mm, and moving points
python -m tests.benchmarks.scaling ct DATA         # 512×512×400 voxels
python -m tests.benchmarks.scaling growth DATA     # each command on a job, and on one ten times as large
python -m tests.benchmarks.scaling atlases DATA    # 30 atlases at 1 mm, upsampled from 2 mm
python -m tests.benchmarks.scaling busy DATA       # beside a busy process on each core
python -m tests.benchmarks.scaling first DATA      # the first run, which compiles kernels
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tests.benchmarks.processes import command, link_subjects, run, write_pairs, write_points

PAIR = "scans/images/0.nii.gz scans/images/1.nii.gz"
REGISTER = f"register {PAIR} --moving-labels scans/labels/1.nii.gz --out out --overwrite"
POINTS = "apply out/field.nii.gz points.csv --out moved.csv --overwrite"


def show(name, done):
    print(f"{name}: {done.seconds:.2f} s, {done.peak_gb:.2f} GB", flush=True)
    return done


def median_run(line, times=3):
    return sorted(command(line) for _ in range(times))[times // 2]


def resized(image, size, interpolator=sitk.sitkLinear, spacing=None):
    """About the same centre and, unless a spacing is given, over the same extent."""
    spacing = spacing or (np.multiply(image.GetSize(), image.GetSpacing()) / size).tolist()
    centre = image.TransformContinuousIndexToPhysicalPoint([(side - 1) / 2 for side in image.GetSize()])
    origin = centre - np.reshape(image.GetDirection(), (3, 3)) @ (np.subtract(size, 1) / 2 * spacing)
    return sitk.Resample(image, size, sitk.Transform(), interpolator, origin.tolist(), spacing, image.GetDirection())


def write_resized(folder, source, count, size, spacing=None):
    for kind, interpolator in (("images", sitk.sitkLinear), ("labels", sitk.sitkNearestNeighbor)):
        Path(folder, kind).mkdir(parents=True)
        for number, path in enumerate(sorted((source / kind).iterdir())[:count]):
            image = resized(sitk.ReadImage(path), size, interpolator, spacing)
            sitk.WriteImage(image, f"{folder}/{kind}/{number}.nii.gz")


def overhead(data):
    link_subjects("scans", data / "brain_1mm", 2)
    write_points("points.csv", sitk.ReadImage("scans/images/1.nii.gz"), 1000)
    whole = show("register", median_run(REGISTER))
    solver = float(re.search(r"in ([\d.]+) s", whole.lines[-1])[1])
    imports = "import gc, os; gc.disable(); import rankreg.workflows.register.run; os._exit(0)"  # as the command does
    start_up = min(run(sys.executable, "-c", imports).seconds for _ in range(3))
    ratio = (whole.seconds - start_up) / solver
    print(f"solver {solver:.2f} s, start-up {start_up:.2f} s; the command less start-up is {ratio:.2f}× the solver")
    points = show("1,000 points", median_run(POINTS))
    print(f"that is {points.seconds / whole.seconds:.2f} of register; the field holds {12 * 256**3 / 1e9:.2f} GB")


def ct(data):
    """Two visits of one lung, upsampled."""
    size = 512, 512, 400
    for number, name in enumerate(("baseline", "followup")):
        image, mask = (sitk.ReadImage(data / f"lung/{name}{end}.nii.gz") for end in ("", "_mask"))
        sitk.WriteImage(resized(sitk.Cast(image, sitk.sitkInt16), size), f"{number}.nii")
        sitk.WriteImage(resized(mask, size, sitk.sitkNearestNeighbor), f"mask{number}.nii")
    write_points("points.csv", image, 1000)
    print(show("register", command("register 0.nii 1.nii --moving-labels mask1.nii --out out")).lines[-1])
    print(f"the field holds {12 * np.prod(size) / 1e9:.2f} GB")
    show("apply to 1,000 points", command(POINTS))
    show("apply to the image", command("apply out/field.nii.gz 1.nii --out moved.nii.gz"))
    show("evaluate", command("evaluate mask0.nii out/warped_labels.nii.gz --field out/field.nii.gz"))


def growth(data):
    series = sitk.ReadImage(data / "series/bold.nii.gz")
    frames = [series[:, :, :, number] for number in range(series.GetSize()[3])]
    target, runs = min((data / "hippocampus/test/images").iterdir()), {}
    for scale in (1, 10):
        Path(str(scale)).mkdir()
        with contextlib.chdir(str(scale)):
            write_resized("scans", data / "brain/test", 2, [round(side * scale ** (1 / 3)) for side in (120, 120, 90)])
            link_subjects("small", data / "hippocampus/train", 10 * scale)
            write_pairs("cases.csv", "small", 20 * scale)
            write_points("points.csv", sitk.ReadImage("scans/images/1.nii.gz"), 10_000 * scale)
            sitk.WriteImage(sitk.JoinSeries(frames * scale), "series.nii")
            jobs = {
                "`register`, voxels": REGISTER,
                "`apply`, voxels": "apply out/field.nii.gz scans/images/1.nii.gz --out moved.nii.gz",
                "`apply`, points": POINTS,
                "`evaluate`, voxels": "evaluate scans/labels/0.nii.gz out/warped_labels.nii.gz",
                "`segment`, atlases": f"segment {target} --atlases small --out segmented",
                "`group`, members": "group small --out group",
                "`motion`, frames": "motion series.nii --out motion",
                "`cohort`, cases": "cohort cases.csv --out cohort",
            }
            for name, line in jobs.items():
                runs.setdefault(name, []).append(command(line))
    print("| command, and what grows | seconds | at 10× | GB | at 10× |\n|---|---|---|---|---|")
    for name, (usual, large) in runs.items():
        print(f"| {name} | {usual.seconds:.1f} | {large.seconds:.1f} | {usual.peak_gb:.2f} | {large.peak_gb:.2f} |")


def atlases(data):
    write_resized("atlases", data / "brain/train", 30, [256] * 3, [1.0] * 3)
    write_resized("target", data / "brain/test", 1, [256] * 3, [1.0] * 3)
    show("segment", command("segment target/images/0.nii.gz --atlases atlases --out out"))
    print(command("evaluate target/labels/0.nii.gz out/labels.nii.gz").lines[0])


def busy(data):
    link_subjects("scans", data / "brain/test", 2)
    link_subjects("small", data / "hippocampus/train", 10)
    lines = (
        REGISTER,
        "group small --out group --overwrite",
        f"motion {data}/series/bold.nii.gz --out motion --overwrite",
    )
    for line in lines:
        alone = median_run(line).seconds
        with contextlib.ExitStack() as stack:
            for _ in os.sched_getaffinity(0):
                neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]))
                stack.callback(neighbour.kill)
            crowded = median_run(line).seconds
        print(f"{line.split()[0]}: {alone:.2f} s alone, {crowded:.2f} s when busy: {crowded / alone:.2f}×", flush=True)


def first(data):
    link_subjects("scans", data / "hippocampus/test", 2)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path("kernels").resolve())}
    show("first run", command(REGISTER, env=environment))
    print(f"later runs: {statistics.median(command(REGISTER, env=environment).seconds for _ in range(3)):.2f} s")


if __name__ == "__main__":
    job = {each.__name__: each for each in (overhead, ct, growth, atlases, busy, first)}[sys.argv[1]]
    folder = Path(sys.argv[2]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        job(folder)
