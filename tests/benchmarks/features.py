"""Every feature's time, on a small and a large generated input, beside its usual alternative. It prints Markdown.

Usage: python -m tests.benchmarks.features
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rankreg
import SimpleITK as sitk
import torch
from monai import metrics
from rankreg.fusion.ballot import Atlas
from rankreg.fusion.rules import RULES
from rankreg.fusion.tiles import fuse
from rankreg.metrics.jacobian import jacobian_determinant
from rankreg.metrics.structures import score_structures

from tests.support import array, field_transform, itk_phantom, read_dicom, write, write_dicom

SIZES = {"small": ((30, 44, 52), 4.0), "large": ((120, 176, 208), 1.0)}


def seconds(action):
    """The best of up to five runs; a slow action runs once."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def itk_apply(source, interpolator):
    moved = sitk.Resample(
        sitk.ReadImage(source), sitk.ReadImage("fixed.nii.gz"), field_transform("field.nii.gz"), interpolator
    )
    sitk.WriteImage(moved, "out.nii.gz")


def monai_scores(truth, guess):
    pair = [torch.stack([torch.from_numpy(array(each) == k) for k in range(1, 5)])[None] for each in (guess, truth)]
    metrics.compute_dice(*pair)
    metrics.compute_hausdorff_distance(*pair, include_background=True, percentile=95)
    metrics.compute_average_surface_distance(*pair, include_background=True, symmetric=True)


def command(text):
    subprocess.run([sys.executable, "-m", "rankreg", *text.split(), "--overwrite"], check=True, capture_output=True)


def features(shape, spacing):
    """Each feature's name, its action, and its alternative's name and action."""
    (fixed, truth), *others = (itk_phantom(seed, shape, spacing) for seed in range(100, 104))
    for kind in ("images", "labels"):
        Path("atlases", kind).mkdir(parents=True)
    for n, (image, labels) in enumerate(others):
        write(image, f"atlases/images/{n}.nii.gz"), write(labels, f"atlases/labels/{n}.nii.gz")
    write(fixed, "fixed.nii.gz"), write(truth, "truth.nii.gz"), write_dicom(fixed, Path("series"))
    moving, labels = "atlases/images/0.nii.gz", "atlases/labels/0.nii.gz"
    result, image = rankreg.register("fixed.nii.gz", moving), rankreg.Image.read(fixed)
    result.transform.save("field.nii.gz")
    field = sitk.ReadImage("field.nii.gz")
    precise = sitk.Cast(field, sitk.sitkVectorFloat64)
    maps = [rankreg.LabelMap.read(each) for each in (truth, others[0][1])]
    atlases = [Atlas(result.scans[1], maps[1], result.transform)] * 5
    warp = field_transform("field.nii.gz")

    def fused(rule):
        return lambda: list(fuse(result.scans[0], atlases, maps[1].ids, RULES[rule]))

    def itk_vote():
        sitk.LabelVoting([sitk.Resample(others[0][1], fixed, warp, sitk.sitkLabelLinear) for _ in atlases])

    itk = "SimpleITK"
    yield "read `.nii.gz`", lambda: rankreg.Image.read("fixed.nii.gz"), itk, lambda: sitk.ReadImage("fixed.nii.gz")
    yield "read a DICOM series", lambda: rankreg.Image.read("series"), itk, lambda: read_dicom("series")
    yield "write `.nii.gz`", lambda: image.save("out.nii.gz"), itk, lambda: write(fixed, "out.nii.gz")
    yield "write a field", lambda: result.transform.save("out.nii.gz"), itk, lambda: write(field, "out.nii.gz")
    yield (
        "invert a field",
        lambda: result.transform.inverse().displacement_mm(),
        itk,
        lambda: sitk.InvertDisplacementField(precise),
    )
    yield (
        "Jacobian",
        lambda: jacobian_determinant(result.transform),
        itk,
        lambda: sitk.DisplacementFieldJacobianDeterminant(field),
    )
    yield (
        "`apply` to an image",
        lambda: rankreg.apply("field.nii.gz", moving).save("out.nii.gz"),
        itk,
        lambda: itk_apply(moving, sitk.sitkLinear),
    )
    yield (
        "`apply` to labels",
        lambda: rankreg.apply("field.nii.gz", labels, labels=True).save("out.nii.gz"),
        itk,
        lambda: itk_apply(labels, sitk.sitkNearestNeighbor),
    )
    yield (
        "Dice and surface distances",
        lambda: score_structures(*maps),
        "MONAI",
        lambda: monai_scores(truth, others[0][1]),
    )
    yield "warp and vote, 5 atlases", fused("vote"), itk, itk_vote
    yield "warp and learned fusion, 5 atlases", fused("learned"), "", None
    yield "`register`", lambda: rankreg.register("fixed.nii.gz", moving), "", None
    yield "the failure flag", lambda: rankreg.Registration.doubts.func(result), "", None
    yield "a report's pictures", result.pictures, "", None
    yield "command: `register`", lambda: command(f"register fixed.nii.gz {moving} --out r"), "", None
    yield "command: `apply`", lambda: command(f"apply field.nii.gz {moving} --out out.nii.gz"), "", None
    yield "command: `evaluate`", lambda: command(f"evaluate truth.nii.gz {labels}"), "", None
    yield "command: `segment`, 3 atlases", lambda: command("segment fixed.nii.gz --atlases atlases --out s"), "", None
    yield "command: `group` of 3", lambda: command("group atlases --out g"), "", None


if __name__ == "__main__":
    rows = {}
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            for name, action, rival, rival_action in features(*size):
                if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
                    theirs = f" ({seconds(rival_action):.3f})" if rival else ""
                    rows.setdefault(name, [name, rival]).append(f"{seconds(action):.3f}{theirs}")
    for row in [["seconds (the alternative's)", "alternative", *SIZES], ["---"] * 4, *rows.values()]:
        print(f"| {' | '.join(row)} |")
