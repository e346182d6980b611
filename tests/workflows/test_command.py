"""`rankreg register`, from files to files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from rankreg.cli import main
from support import (
    SHARED,
    array,
    error_mm,
    field_transform,
    grid_like,
    itk_dice,
    itk_phantom,
    moved,
    needs_shared,
    write,
)

NEAREST = sitk.sitkNearestNeighbor
IDENTITY = sitk.Transform(3, sitk.sitkIdentity)


@pytest.fixture(autouse=True)
def _scans(tmp_path, monkeypatch):
    """Two subjects on different oblique, anisotropic grids."""
    monkeypatch.chdir(tmp_path)
    grids = (
        grid_like((50, 44, 22), (3, 3.5, 5), (0.1, -0.1, 0.3)),
        grid_like((38, 56, 30), (4.2, 2.8, 3.6), (0, 0.15, -0.4), flips=(-1, 1, 1)),
    )
    for seed, (name, grid) in enumerate(zip(("fixed", "moving"), grids, strict=True)):
        image, labels = itk_phantom(seed)
        write(sitk.Resample(image, grid), f"{name}.nii.gz")
        write(sitk.Resample(labels, grid, IDENTITY, NEAREST), f"{name}_labels.nii.gz")


def register(*options, fixed="fixed.nii.gz", moving="moving.nii.gz", out="out"):
    return main(["register", str(fixed), str(moving), "--out", out, *map(str, options)])


def assert_itk_agrees(fixed, moving, labels):
    fixed, moving, transform = (
        sitk.ReadImage(fixed),
        sitk.ReadImage(moving, sitk.sitkFloat32),
        field_transform("out/field.nii.gz"),
    )
    warped = sitk.ReadImage("out/warped.nii.gz")
    assert warped.IsSameImageGeometryAs(fixed, 1e-4, 1e-5)
    assert (
        np.mean(abs(array(warped) - array(sitk.Resample(moving, fixed, transform))) > 1e-3 * array(moving).max()) < 1e-4
    )
    expected = array(sitk.Resample(sitk.ReadImage(labels), fixed, transform, NEAREST))
    assert np.mean(array("out/warped_labels.nii.gz") != expected) < 1e-4


def test_itk_reproduces_the_results_on_oblique_grids():
    assert register("--moving-labels", "moving_labels.nii.gz") == 0
    assert_itk_agrees("fixed.nii.gz", "moving.nii.gz", "moving_labels.nii.gz")
    forward, truth = field_transform("out/field.nii.gz"), sitk.ReadImage("fixed_labels.nii.gz")
    assert itk_dice(forward, truth, sitk.ReadImage("moving_labels.nii.gz")) > 0.82
    round_trip = sitk.CompositeTransform([field_transform("out/inverse_field.nii.gz"), forward])
    assert error_mm(round_trip, IDENTITY, truth) < 0.1 * 3


@needs_shared
def test_itk_reproduces_the_results_on_real_scans():
    fixed, moving = sorted((SHARED / "abdomen/test/images").iterdir())[:2]
    labels = SHARED / "abdomen/test/labels" / moving.name
    assert register("--moving-labels", labels, fixed=fixed, moving=moving) == 0
    assert_itk_agrees(fixed, moving, labels)


def test_an_edited_plan_is_followed():
    register()
    record = json.loads(Path("out/result.json").read_text())
    assert record["correlation"]["after"] > record["correlation"]["before"]
    assert register("--plan", "out/result.json", out="same") == 0
    np.testing.assert_array_equal(array("same/field.nii.gz"), array("out/field.nii.gz"))
    record["plan"] |= {"transform": "rigid", "stages": [{"stage": "linear", "spacing_mm": 6}]}
    Path("plan.json").write_text(json.dumps(record["plan"]), "utf-8-sig")
    assert register("--plan", "plan.json", out="rigid") == 0
    linear = sitk.ReadTransform("rigid/linear.tfm")
    assert error_mm(linear, field_transform("rigid/field.nii.gz"), sitk.ReadImage("fixed_labels.nii.gz")) < 1e-3


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"iteratons": 3}, "did you mean 'iterations'"),
        ({"iterations": "3"}, "iterations must be a number"),
        ({"step_vox": float("nan")}, "step_vox must be a number"),
        ({"metrics": {"mnd": 1}}, "did you mean 'mind'"),
        ({"spacing_mm": 0.01}, "finer than"),
    ],
)
def test_a_bad_plan_is_refused(capsys, edit, message):
    register()
    record = json.loads(Path("out/result.json").read_text())
    record["plan"]["stages"][-2].update(edit)
    Path("plan.json").write_text(json.dumps(record))
    assert register("--plan", "plan.json", out="new") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--moving-lables", "x"], "did you mean '--moving-labels'"),
        (["--preset", "acurate"], "did you mean 'accurate'"),
        (["--transform", "afine"], "did you mean 'affine'"),
        (["--metric", "ssd"], "unknown metric"),
        (["--moving-labels", "absent.nii"], "absent.nii: no such file"),
        (["--moving-labels", "moving.nii.gz"], "intensity image"),
        (["--moving-labels", "far.nii"], "wholly outside"),
        (["--fixed-mask", "blank.nii"], "blank.nii: the mask is empty"),
        (["--channel", "blank.nii", "moving.nii.gz"], "blank.nii: the image is constant"),
        (["--channel", "slice.nii", "moving.nii.gz"], "single slice"),
        (["--model", "."], "no trained model"),
        (["--model", "blank.nii"], "not a readable checkpoint"),
        (["--initial", "blank.nii"], "not a displacement field"),
        (["--device", "abacus"], "not available"),
    ],
)
def test_bad_input_ends_in_one_line_and_writes_nothing(capsys, options, message):
    write(sitk.ReadImage("fixed.nii.gz") * 0, "blank.nii")
    write(moved(itk_phantom()[1], (900, 0, 0))[0], "far.nii")
    write(itk_phantom()[0][:, :, 9], "slice.nii")
    assert register(*options) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("out").exists()


def test_earlier_results_and_inputs_are_never_lost(capsys):
    register("--moving-labels", "moving_labels.nii.gz")
    Path("out/notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert register() == 2
    assert register("--overwrite", moving="out/warped.nii.gz") == 2
    assert "would be replaced" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == before
    assert register("--overwrite") == 0
    assert {path.name for path in Path("out").iterdir()} == before.keys() - {"warped_labels.nii.gz"}


def test_names_stay_text():
    name = Path("fixed.nii.gz").rename("<script>é #1.nii.gz")
    assert register(fixed=name, out="1_2") == 0
    page = Path("1_2/report.html").read_text("utf-8")
    assert "&lt;script&gt;é #1" in page
    assert "<script>é" not in page


def test_the_command_loads_only_what_it_needs():
    def imported(*arguments):
        run = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "rankreg", *arguments], capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr
        return {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}

    assert not imported("--help") & {"torch", "numpy"}
    assert imported("register", "fixed.nii.gz", "moving.nii.gz", "--out", "out") & {"torch", "monai", "SimpleITK"} == {
        "torch"
    }
