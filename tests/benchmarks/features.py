"""Every feature's seconds through the API, the command and the bundle, beside its usual alternative, as one table.

Usage: python -m tests.benchmarks.features DATA [--peers PYTHON] [--rows WORD...]
docs/benchmarks.md says what DATA holds. PYTHON has antspyx, picsl-greedy and niimath. Times are wall times, from files
to files: the API's in a warm process, and the others for a whole process. Run nothing else meanwhile.
"""

import argparse
import contextlib
import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import rankreg
import SimpleITK as sitk

from tests.benchmarks.processes import command, link_subjects, run, write_pairs, write_points
from tests.support import ROOT

TOOLS = {"greedy": "Greedy", "ants": "ANTs", "itk": "SimpleITK", "niimath": "niimath"}
LONG_SECONDS = 3  # a call of the API that takes longer is not repeated


class Feature(NamedTuple):
    """Each way is text: Python within `rankreg`, a command line, a bundle's line, or a call of alternatives.py."""

    name: str
    api: str = ""
    command: str = ""
    alternative: str = ""
    bundle: str = ""


def registering(name, fixed, moving, alternative="", transform="deformable"):
    api = f"register('{fixed}', '{moving}', transform='{transform}').save('out')"
    line = f"register {fixed} {moving} --transform {transform} --out out"
    return Feature(f"`register` {name}", api, line, alternative and f"{alternative} {fixed} {moving}")


def applying(name, transform, source, alternative="", out="out.nii.gz", **options):
    words = " ".join(f"--{key} {'' if value is True else value}" for key, value in options.items())
    api = f"apply('{transform}', '{source}', **{options}).save('{out}')"
    return Feature(f"`apply` {name}", api, f"apply {transform} {source} {words} --out {out}", alternative)


def segmenting(name, target, atlases):
    api, line = f"segment('{target}', '{atlases}').save('out')", f"segment {target} --atlases {atlases} --out out"
    return Feature(f"`segment` {name}", api, line, f"greedy_vote {target} {atlases}")


def correcting(name, series, transform, alternative=""):
    api = f"correct_motion('{series}', transform='{transform}').save('out')"
    return Feature(f"`motion`, {name}", api, f"motion {series} --transform {transform} --out out", alternative)


def features(sections):
    heads, fine, small = ([f"{folder}/images/{n}.nii.gz" for n in (0, 1)] for folder in ("heads", "fine", "small"))
    field, labels = "fine_result/field.nii.gz", "fine/labels/1.nii.gz"
    organs = "abdomens/labels/0.nii.gz", "organs.nii.gz"
    ct, bold = "data/formats/radiotherapy/sarcoma/CT", "data/series/bold.nii.gz"
    contours = str(next(Path(ct, "mask").iterdir()))
    return [
        registering("hippocampi", *small, "greedy_register"),
        registering("heads at 2 mm", *heads, "greedy_register"),
        registering("the same, rigidly", *heads, "greedy_rigid", "rigid"),
        registering("heads at 1 mm", *fine, "greedy_register"),
        registering("colour sections", *sections, "ants_sections"),
        Feature(
            "`register` hippocampi with a model",
            f"register(*{small}, 'run').save('out')",
            f"register {' '.join(small)} --model run --out out",
            f"greedy_register {' '.join(small)}",
            f"inference inference --output_dir run --fixed {small[0]} --moving {small[1]} --results_dir out",
        ),
        applying("to an image at 1 mm", field, fine[1], f"itk_apply {field} {fine[1]} sitkLinear"),
        applying("to its labels", field, labels, f"itk_apply {field} {labels} sitkNearestNeighbor", labels=True),
        applying(
            "to 1,000 points", field, "points.csv", "itk_points fine_result/inverse_field.nii.gz points.csv", "out.csv"
        ),
        applying(
            "to an image at 2 mm, by cubic splines",
            "field.nii.gz",
            heads[1],
            f"itk_apply field.nii.gz {heads[1]} sitkBSpline",
            interpolation="cubic",
        ),
        applying(
            "to a series of 40 frames",
            "shift.tfm",
            bold,
            f"ants_series shift.tfm {bold} frame.nii",
            reference="frame.nii",
        ),
        applying(
            "to a DICOM series", "shift.tfm", f"{ct}/image", f"itk_dicom shift.tfm {ct}/image", reference=f"{ct}/image"
        ),
        applying("to contours", "shift.tfm", contours, out="out.seg.nrrd", reference=f"{ct}/image"),
        Feature(
            "invert a field at 2 mm",
            f"compose('field.nii.gz', inverse=True, reference='{heads[1]}').save('out.nii.gz')",
            f"apply field.nii.gz --compose --inverse --reference {heads[1]} --out out.nii.gz",
            "itk_invert field.nii.gz",
        ),
        Feature(
            "`evaluate` four organs",
            f"evaluate(*{organs})",
            f"evaluate {' '.join(organs)}",
            f"itk_scores {' '.join(organs)}",
        ),
        Feature(
            "`evaluate` a field at 1 mm",
            f"evaluate(field='{field}')",
            f"evaluate --field {field}",
            f"itk_jacobian {field}",
        ),
        segmenting("a hippocampus from 10 atlases", "small_target/images/0.nii.gz", "small"),
        segmenting("a head from 3 atlases", "head_target/images/0.nii.gz", "heads"),
        Feature(
            "`group` of 10 hippocampi",
            "register_group('small').save('out')",
            "group small --out out",
            "ants_template small",
        ),
        correcting("40 frames of fMRI", bold, "rigid", f"niimath_motion {bold}"),
        correcting("18 frames of DCE, deformable", "data/series/prostate_dce.nii.gz", "deformable"),
        Feature(
            "`cohort` of 20 pairs of hippocampi",
            "run_cohort('cases.csv', 'out')",
            "cohort cases.csv --out out",
            "greedy_cohort cases.csv",
        ),
        Feature(
            "training, 100 steps on hippocampi",
            bundle="training train --dataset_dir small --steps 100 --validations 1 --output_dir out",
        ),
        Feature("evaluating that run", bundle="evaluating train,evaluate --output_dir run --results_dir out"),
        Feature("`export` it", command="export run --out out"),
        Feature("`--help`", command="--help"),
    ]


def prepare(data):
    """The inputs, under short names. This also compiles most kernels."""
    Path("data").symlink_to(data)
    link_subjects("fine", data / "brain_1mm", 2)
    link_subjects("heads", data / "brain/train", 3)
    link_subjects("head_target", data / "brain/test", 1)
    link_subjects("small", data / "hippocampus/train", 10)
    link_subjects("small_target", data / "hippocampus/test", 1)
    link_subjects("abdomens", data / "abdomen/test", 2)
    write_pairs("cases.csv", "small", 20)
    write_points("points.csv", sitk.ReadImage("fine/images/1.nii.gz"), 1000)
    sitk.WriteTransform(sitk.TranslationTransform(3, (1.3, 0.6, 0.4)), "shift.tfm")
    sitk.WriteImage(sitk.ReadImage("data/series/bold.nii.gz")[:, :, :, 0], "frame.nii")
    rankreg.register("fine/images/0.nii.gz", "fine/images/1.nii.gz").save("fine_result")
    rankreg.register("heads/images/0.nii.gz", "heads/images/1.nii.gz").transform.save("field.nii.gz")
    abdomens = rankreg.register("abdomens/images/0.nii.gz", "abdomens/images/1.nii.gz")
    abdomens.warp(rankreg.LabelMap.read("abdomens/labels/1.nii.gz")).save("organs.nii.gz")
    through_bundle("training train --dataset_dir small --steps 2 --validations 1 --output_dir run")
    return [str(path) for path in sorted(Path("data/sections").glob("*.jpg"))[:2]]


def clear():
    shutil.rmtree("out", ignore_errors=True)
    for path in Path().glob("out.*"):
        path.unlink()


def through_api(text):
    for _ in range(2):
        clear()
        began = time.perf_counter()
        eval(f"rankreg.{text}")
        seconds = time.perf_counter() - began
        if seconds > LONG_SECONDS:
            break
    return seconds


def through_command(line):
    clear()
    return command(line).seconds


def through_bundle(line):
    clear()
    name, configs, *options = line.split()
    files = [str(ROOT / "configs" / f"{config}.json") for config in configs.split(",")]
    return run(sys.executable, "-m", "monai.bundle", "run", name, "--config_file", str(files), *options).seconds


def row_of(feature, peers):
    ways = (through_api, feature.api), (through_command, feature.command), (through_bundle, feature.bundle)
    api, whole, bundle = (way(text) if text else None for way, text in ways)
    cells = [feature.name, *("" if seconds is None else f"{seconds:.2f}" for seconds in (api, whole, bundle))]
    if not (feature.alternative and peers):
        return [*cells, "", "", ""]
    theirs = run(peers, str(Path(__file__).with_name("alternatives.py")), *feature.alternative.split())
    tool, warm = TOOLS[feature.alternative.split("_")[0]], float(theirs.lines[-1])
    speeds = f"{warm / api:.1f}× ({theirs.seconds / whole:.1f}×)"
    return [*cells, tool, f"{warm:.2f} ({theirs.seconds:.2f})", speeds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--peers")
    parser.add_argument("--rows", nargs="+", default=[""], help="only the features whose names hold one of these")
    options = parser.parse_args()
    logging.getLogger("rankreg").setLevel(logging.ERROR)
    print("| feature | API | command | bundle | alternative | in Python (as a script) | speed of API (command) |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for feature in features(prepare(options.data)):
            if any(word in feature.name for word in options.rows):
                print(f"| {' | '.join(row_of(feature, options.peers))} |", flush=True)


if __name__ == "__main__":
    main()
