"""The manual's table of pairs: rankreg's defaults beside other tools, on the same files, scored with SimpleITK alone.

Usage: python -m tests.benchmarks.pairs DATA [--peers PYTHON] [--niftyreg BIN] [--rows WORD...] [--pairs N] [--quick]
docs/benchmarks.md says what DATA holds. PYTHON has picsl-greedy and convexAdam, and BIN holds NiftyReg's programs. A
peer that is not given is left out. Run nothing else meanwhile: times are wall times.
"""

import argparse
import dataclasses
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import SimpleITK as sitk

from tests.support import array, field_transform, itk_dice, offsets, smooth_warp, voxel_centres, with_values

FLIP_LPS = np.diag([-1.0, -1, 1, 1])


class Pair(NamedTuple):
    fixed: sitk.Image
    moving: sitk.Image
    score: Callable[[sitk.Transform], float]


def read(path):
    return sitk.ReadImage(path, sitk.sitkFloat32)


def with_noise(image, sigma, random):
    """Rician noise, as a share of the image's 99.5th percentile."""
    values = array(image)
    real, imaginary = random.normal(0, sigma * np.percentile(values, 99.5), (2, *values.shape))
    return with_values(image, np.hypot(values + real, imaginary).astype(np.float32)) if sigma else image


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Scans of different people or, with `later`, each patient's scans in two sets. The score is mean Dice."""

    name: str
    later: str | None = None
    noise: float = 0
    strip_fixed: bool = False
    is_split: bool = True

    def __call__(self, data, split, random):
        sets = [data / name / (split if self.is_split else "") for name in (self.name, self.later or self.name)]
        names = random.permutation(sorted(path.name for path in (sets[0] / "images").iterdir())).tolist()
        for step in [0] if self.later else range(1, len(names)):
            for pair in zip(names, names[step:] + names[:step], strict=True):
                cases = list(zip(sets, pair, strict=True))
                images = [with_noise(read(folder / "images" / name), self.noise, random) for folder, name in cases]
                labels = [sitk.ReadImage(folder / "labels" / name, sitk.sitkUInt32) for folder, name in cases]
                if self.strip_fixed:
                    brain = sitk.BinaryFillhole(sitk.BinaryMorphologicalClosing(labels[0] > 0, [2] * 3))
                    images[0] = with_values(images[0], array(images[0]) * array(brain))
                yield Pair(*images, lambda found, labels=labels: itk_dice(found, *labels))


@dataclasses.dataclass(frozen=True)
class Moved:
    """Two aligned scans of one patient, of which one is then moved. The score is the mean error in the body, in mm."""

    name: str
    fixed: str
    moving: str
    degrees: float = 10
    shift_mm: float = 15
    warp_mm: float = 0  # the mean length of a smooth warp
    kept: tuple[float, ...] = (1, 1, 1)  # the moving scan's share along each axis
    lesion_mm: float = 0  # the diameter of a lesion in the moving scan alone; the error is then taken in and about it
    noise: float = 0

    def __call__(self, data, split, random):
        visits = sorted((data / self.name / split).iterdir())
        paths = [[visit / f"{name}.nii.gz" for name in (self.fixed, self.moving)] for visit in visits]
        for pair in itertools.cycle([pair for pair in paths if all(map(Path.exists, pair))]):
            yield self._pair(*map(read, pair), random)

    def _pair(self, fixed, aligned, random):
        """The moving scan is resampled, so its header holds no hint of the motion."""
        size = np.array(aligned.GetSize())
        margin = (size * (1 - np.array(self.kept)) / 2).astype(int).tolist()
        grid, to_fixed = sitk.Crop(aligned, margin, margin), self._motion(aligned, random)
        values = array(sitk.Resample(aligned, grid, to_fixed, sitk.sitkBSpline, float(array(aligned).min())))
        moving_points = voxel_centres(grid)
        fixed_points = moving_points + offsets(to_fixed, grid)
        counted = array(sitk.Resample(sitk.OtsuThreshold(fixed, 0, 1), grid, to_fixed, sitk.sitkNearestNeighbor)) > 0
        if self.lesion_mm:
            centre = moving_points[counted].mean(0) + [self.lesion_mm, 0, self.lesion_mm / 2]
            distances = np.linalg.norm(moving_points - centre, axis=-1)
            values = np.where(distances < self.lesion_mm / 2, np.percentile(values, 99.5), values)
            counted &= distances < self.lesion_mm
        chosen = random.choice(np.count_nonzero(counted), 2000)
        images = fixed, with_values(grid, values.astype(np.float32))
        score = error_at(fixed_points[counted][chosen], moving_points[counted][chosen])
        return Pair(*(with_noise(image, self.noise, random) for image in images), score)

    def _motion(self, image, random):
        axis, towards = (vector / np.linalg.norm(vector) for vector in random.normal(size=(2, 3)))
        centre = voxel_centres(image).mean((0, 1, 2)).tolist()
        shift = (self.shift_mm * towards).tolist()
        rigid = sitk.VersorRigid3DTransform(axis.tolist(), np.radians(self.degrees), shift, centre)
        warp = smooth_warp(image, random.integers(2**31), 1)
        length_mm = np.linalg.norm(offsets(warp, image), axis=-1).mean()
        warp.SetParameters(np.multiply(warp.GetParameters(), self.warp_mm / length_mm).tolist())
        return sitk.CompositeTransform([rigid, warp])


def lung(data, split, random):
    """Each visit to the other, scored at the landmarks."""
    for visits in itertools.permutations(("baseline", "followup")):
        points = [np.loadtxt(data / f"lung/{visit}.csv", delimiter=",", skiprows=1) for visit in visits]
        yield Pair(*(read(data / f"lung/{visit}.nii.gz") for visit in visits), error_at(*points))


def error_at(fixed_points, moving_points):
    def score(found):
        return np.linalg.norm([found.TransformPoint(point) for point in fixed_points] - moving_points, axis=1).mean()

    return score


class Row(NamedTuple):
    kind: str
    title: str
    count: int
    pairs: Callable
    peers: tuple[str, ...]  # speed is measured against the first


def heads(*contrasts, **changes):
    return Moved("brain_contrasts", *contrasts, **changes)


def limbs(modality):
    return Moved("pet_ct_mr", "CT", modality, degrees=5, shift_mm=8, kept=(0.85, 0.85, 0.85))


ON_ORGANS, ON_HEADS = ("Greedy, isotropic", "ConvexAdam"), ("Greedy", "NiftyReg")
ACROSS_CONTRASTS, RIGID = ("Greedy", "Greedy, NMI", "NiftyReg"), ("Greedy, rigid", "NiftyReg, rigid")
ROWS = (
    Row("two people", "hippocampi", 20, Labelled("hippocampus"), ON_ORGANS),
    Row("two people", "hippocampi at Rician noise of 0.3", 20, Labelled("hippocampus", noise=0.3), ON_ORGANS),
    Row("two people", "left kidneys", 12, Labelled("kidney_left"), ON_ORGANS),
    Row("two people", "hearts", 12, Labelled("heart_ed"), ON_ORGANS),
    Row("two people", "abdomens", 4, Labelled("abdomen"), ON_ORGANS),
    Row("two people", "whole heads at 2 mm", 3, Labelled("brain"), ("Greedy",)),
    Row("two people", "whole heads at 1 mm", 1, Labelled("brain_1mm", is_split=False), ("Greedy",)),
    Row("two people", "a head to a stripped brain", 3, Labelled("brain", strip_fixed=True), ("Greedy",)),
    Row("one patient", "systole to diastole", 12, Labelled("heart_ed", later="heart_es"), ON_ORGANS),
    Row("one patient", "a lung at two visits", 2, lung, ("Greedy", "ConvexAdam", "NiftyReg")),
    Row("one patient", "one T1, moved rigidly", 3, heads("T1", "T1", noise=0.03), ON_HEADS),
    Row("one patient", "one T1, warped by 3 mm", 3, heads("T1", "T1", noise=0.03, warp_mm=3), ON_HEADS),
    Row("one patient", "in and about a 30 mm lesion", 3, heads("T1", "T1", noise=0.03, lesion_mm=30), ON_HEADS),
    Row("one patient", "FLAIR and T1", 3, heads("FLAIR", "T1"), ACROSS_CONTRASTS),
    Row("one patient", "T1 and T2, warped by 3 mm", 3, heads("T1", "T2", warp_mm=3), ACROSS_CONTRASTS),
    Row("rigid", "FLAIR and T1", 6, heads("FLAIR", "T1"), RIGID),
    Row("rigid", "a slab of T2 in a T1", 6, heads("T1", "T2", degrees=4, shift_mm=6, kept=(1, 1, 0.25)), RIGID),
    Row("rigid", "T1 and T2, turned by 60°", 6, heads("T1", "T2", degrees=60), RIGID),
    Row("rigid", "one T1, moved by 0.3 mm", 3, heads("T1", "T1", noise=0.03, degrees=0.1, shift_mm=0.3), RIGID),
    Row("rigid", "CT and PET of limbs", 8, limbs("PET"), RIGID[::-1]),
    Row("rigid", "CT and MR of limbs", 8, limbs("MR"), RIGID[::-1]),
)


def result_in(folder, options):
    """As an ITK transform; tools.py says what the files are."""
    if (folder / "spline.nii").exists():
        words = "-ref", "../fixed.nii", "-disp", "spline.nii", "ras.nii"
        subprocess.run([options.niftyreg / "reg_transform", *words], cwd=folder, check=True, capture_output=True)
        shifts = np.squeeze(nibabel.load(folder / "ras.nii").dataobj).transpose(2, 1, 0, 3) @ FLIP_LPS[:3, :3]
        return sitk.DisplacementFieldTransform(with_values(read(folder / "../fixed.nii"), shifts))
    steps = sitk.CompositeTransform(3)  # the last that is added goes first
    if (folder / "linear.txt").exists():
        matrix = FLIP_LPS @ np.loadtxt(folder / "linear.txt") @ FLIP_LPS
        steps.AddTransform(sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist()))
    if (folder / "field.nii").exists():
        steps.AddTransform(field_transform(folder / "field.nii"))
    return steps


def run_tool(tool, row, pairs, folders, options):
    """Its score and its median seconds; None if it failed on any pair, as the others would then prove nothing."""
    python = options.peers if tool.startswith(("Greedy", "ConvexAdam")) else sys.executable
    path = os.pathsep.join([str(options.niftyreg or ""), os.environ["PATH"]])
    command = [python, "-P", Path(__file__).with_name("tools.py"), tool, *folders]
    subprocess.run(command, env=os.environ | {"PATH": path}, stdout=subprocess.DEVNULL)
    if not all((folder / tool / "seconds").exists() for folder in folders):
        print(f"  {tool} failed", file=sys.stderr)
        return None
    scores = [pair.score(result_in(folder / tool, options)) for pair, folder in zip(pairs, folders, strict=True)]
    seconds = np.median([float((folder / tool / "seconds").read_text()) for folder in folders])
    print(f"  {tool}: {np.round(scores, 3).tolist()} in {seconds:.2f} s", file=sys.stderr)
    return (np.mean if isinstance(row.pairs, Labelled) else np.median)(scores), seconds


def measured(row, options):
    """The row's cells."""
    every_pair = row.pairs(options.data, options.split, np.random.default_rng(options.seed))
    pairs = list(itertools.islice(every_pair, options.pairs or row.count))
    peers = row.peers[:1] if options.quick else row.peers
    peers = [peer for peer in peers if (options.niftyreg if peer.startswith("NiftyReg") else options.peers)]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(n)) for n in range(len(pairs))]
        for folder, pair in zip(folders, pairs, strict=True):
            folder.mkdir()
            sitk.WriteImage(pair.fixed, folder / "fixed.nii")
            sitk.WriteImage(pair.moving, folder / "moving.nii")
        ours = run_tool("rankreg, rigid" if row.kind == "rigid" else "rankreg", row, pairs, folders, options)
        theirs = {peer: found for peer in peers if (found := run_tool(peer, row, pairs, folders, options))}
    cells = [row.kind, f"{row.title} ({len(pairs)})"]
    if ours is None:
        return [*cells, "failed", "", "", ""]
    is_dice = isinstance(row.pairs, Labelled)

    def in_words(score):
        return f"{score:.3f}".removeprefix("0") if is_dice else f"{score:.2f} mm"

    best = (max if is_dice else min)(theirs, key=theirs.get, default=None)
    timed = row.peers[0]
    cells += [in_words(ours[0]), f"{best.partition(',')[0]} {in_words(theirs[best][0])}" if best else ""]
    speed = f"{theirs[timed][1] / ours[1]:.1f}× {timed.partition(',')[0]}" if timed in theirs else ""
    return [*cells, f"{ours[1]:.2f}", speed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", type=os.path.abspath, metavar="PYTHON")
    parser.add_argument("--niftyreg", type=lambda path: Path(path).absolute(), metavar="BIN")
    parser.add_argument("--rows", nargs="+", default=[""], metavar="WORD", help='those that hold it, as "rigid: CT"')
    parser.add_argument("--pairs", type=int, metavar="N", help="in place of each row's own count")
    parser.add_argument("--quick", action="store_true", help="run only the peer that speed is measured against")
    parser.add_argument("--split", default="test")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| kind | pairs (how many) | rankreg | best peer | seconds | speed |\n|---|---|---|---|---|---|")
    for row in ROWS:
        if any(word in f"{row.kind}: {row.title}" for word in options.rows):
            print(f"| {' | '.join(measured(row, options))} |", flush=True)


if __name__ == "__main__":
    main()
