"""Every feature's time, on a small and a large generated input, beside its usual alternative. It prints Markdown.

Usage: PEERS_PYTHON=python_with_antspyx python -m tests.benchmarks.features [PART_OF_A_NAME...]

The rows of MONAI Label need it installed.
"""

import contextlib
import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rankreg
import SimpleITK as sitk
import torch
from monai import metrics
from rankreg.fusion.posterior import fuse
from rankreg.fusion.rules import RULES
from rankreg.fusion.warped_atlases import Atlas
from rankreg.metrics.jacobian import jacobian_determinant
from rankreg.metrics.structures import score_structures

from tests.support import (
    ROOT,
    array,
    field_transform,
    itk_phantom,
    label_server,
    read_dicom,
    run_bundle,
    write,
    write_dicom,
)

SIZES = {"small": ((30, 44, 52), 4.0), "large": ((120, 176, 208), 1.0)}
# Whole scripts that do a command's job with ANTs. Both sides pay for their imports.
ANTS = {
    "register": """
result = ants.registration(fixed := read("fixed.nii.gz"), read("atlases/images/0.nii.gz"), "SyN", outprefix="ants")
ants.image_write(result["warpedmovout"], "out.nii.gz")""",
    "apply": """
warped = ants.apply_transforms(read("fixed.nii.gz"), read("atlases/images/0.nii.gz"), ["field.nii.gz"])
ants.image_write(warped, "out.nii.gz")""",
    "evaluate": """
truth, found = read("truth.nii.gz"), read("atlases/labels/0.nii.gz")
ants.label_overlap_measures(truth, found)
[ants.hausdorff_distance(truth == label, found == label) for label in range(1, 5)]""",
}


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


def ants(job):
    script = f"import ants; read = ants.image_read{ANTS[job]}"
    return lambda: subprocess.run([os.environ["PEERS_PYTHON"], "-c", script], check=True, capture_output=True)


def bundle(name, options, *configs):
    files = str([str(ROOT / "configs" / f"{config}.json") for config in configs])
    words = [sys.executable, "-m", "monai.bundle", "run", name, "--config_file", files, *options.split()]
    return lambda: subprocess.run(
        [*words, "--output_dir", "run", "--overwrite", "true"], check=True, capture_output=True
    )


def label_features():
    shutil.copytree("atlases/images", "studies"), shutil.copy("fixed.nii.gz", "studies")
    with label_server(Path.cwd()) as client:
        for n in range(3):
            labels = {"label": ("labels.nii.gz", Path(f"atlases/labels/{n}.nii.gz").read_bytes())}
            client.put("/datastore/label", params={"image": n, "tag": "final"}, files=labels).raise_for_status()

        def infer(task):
            request = {"params": {"image": "fixed", "output": "image"}, "data": {"params": json.dumps({"moving": "0"})}}
            return lambda: client.post(f"/infer/{task}", **request).raise_for_status()

        infer("segment")()
        yield "Label: `register`", infer("register"), "", None
        yield "Label: `segment`, 3 atlases", infer("segment"), "", None


def features(shape, spacing):
    """Each feature's name, its action, and its alternative's name and action."""
    (fixed, truth), *others = (itk_phantom(seed, shape, spacing) for seed in range(100, 104))
    for kind in ("images", "labels"):
        Path("atlases", kind).mkdir(parents=True)
    for n, (image, labels) in enumerate(others):
        write(image, f"atlases/images/{n}.nii.gz"), write(labels, f"atlases/labels/{n}.nii.gz")
    write(fixed, "fixed.nii.gz"), write(truth, "truth.nii.gz")
    series = functools.cache(lambda: write_dicom(fixed, Path("series")))  # MONAI Label's pydicom is too old for this
    moving, labels = "atlases/images/0.nii.gz", "atlases/labels/0.nii.gz"
    result, image = rankreg.register("fixed.nii.gz", moving), rankreg.Image.read(fixed)
    result.transform.save("field.nii.gz")
    field = sitk.ReadImage("field.nii.gz")
    precise = sitk.Cast(field, sitk.sitkVectorFloat64)
    maps = [rankreg.LabelMap.read(each) for each in (truth, others[0][1])]
    atlases = [lambda: Atlas(result.scans[1], maps[1], result.transform)] * 5
    warp = field_transform("field.nii.gz")
    Path("cases.csv").write_text(
        "fixed,moving\n" + "".join(f"fixed.nii.gz,atlases/images/{n}.nii.gz\n" for n in range(3))
    )
    with contextlib.redirect_stdout(None):
        run_bundle("training", "train", dataset_dir="atlases", output_dir="run", steps=2, validations=1)

    def fused(rule):
        return lambda: fuse(result.scans[0], atlases, maps[1].ids, RULES[rule])

    def itk_vote():
        sitk.LabelVoting([sitk.Resample(others[0][1], fixed, warp, sitk.sitkLabelLinear) for _ in atlases])

    itk = "SimpleITK"
    yield "read `.nii.gz`", lambda: rankreg.Image.read("fixed.nii.gz"), itk, lambda: sitk.ReadImage("fixed.nii.gz")
    yield "read a DICOM series", lambda: rankreg.Image.read(series()), itk, lambda: read_dicom(series())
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
    yield "`register` with a model", lambda: rankreg.register("fixed.nii.gz", moving, "run"), "", None
    yield "`segment`, 3 atlases", lambda: rankreg.segment("fixed.nii.gz", "atlases").labels, "", None
    yield "`register_group` of 3", lambda: rankreg.register_group("atlases"), "", None
    yield "the failure flag", lambda: rankreg.Registration.findings.func(result), "", None
    yield "a report's pictures", result.pictures, "", None
    yield "command: `register`", lambda: command(f"register fixed.nii.gz {moving} --out r"), "ANTs", ants("register")
    yield "command: `apply`", lambda: command(f"apply field.nii.gz {moving} --out out.nii.gz"), "ANTs", ants("apply")
    yield "command: `evaluate`", lambda: command(f"evaluate truth.nii.gz {labels}"), "ANTs", ants("evaluate")
    yield "command: `segment`, 3 atlases", lambda: command("segment fixed.nii.gz --atlases atlases --out s"), "", None
    yield "command: `group` of 3", lambda: command("group atlases --out g"), "", None
    yield "command: `cohort` of 3 pairs", lambda: (command("cohort cases.csv --out c"), shutil.rmtree("c")), "", None
    yield (
        "bundle: `training`, 20 steps",
        bundle("training", "--dataset_dir atlases --steps 20 --validations 1 --validation_pairs 3", "train"),
        "",
        None,
    )
    yield "bundle: `evaluating`, 3 pairs", bundle("evaluating", "--scores_only true", "train", "evaluate"), "", None
    yield (
        "bundle: `inference`, one pair",
        bundle("inference", f"--fixed fixed.nii.gz --moving {moving}", "inference"),
        "",
        None,
    )
    if importlib.util.find_spec("monailabel"):
        yield from label_features()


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
