"""Our results in neuroimaging pipelines: a nipype workflow, ANTsPy and pybids.

Usage: ANTS_PYTHON=VENV/bin/python pytest tests/peers/check_pipelines.py
It needs the nipype extra and pybids, and ANTsPy in that other venv.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from support import array, command, grid_like, itk_phantom, make_bids, moved, write

os.environ["NIPYPE_NO_ET"] = "1"  # or nipype would ask its makers for the newest version
pytestmark = pytest.mark.usefixtures("here")
ANTS = """
import ants, sys
fixed, moving = ants.image_read("fixed.nii.gz"), ants.image_read("moving.nii.gz")
for name, images, files, inverted in {cases}:
    fixed_image, moving_image = (moving, fixed) if images == "back" else (fixed, moving)
    ants.apply_transforms(fixed_image, moving_image, files, whichtoinvert=inverted).to_file(name)
theirs = ants.registration(fixed, moving, "SyN", outprefix="theirs_", reg_iterations=(10, 5, 0), random_seed=1)
theirs["warpedmovout"].to_file("theirs_there.nii")
theirs["warpedfixout"].to_file("theirs_back.nii")
"""


@pytest.fixture(autouse=True)
def _scans(here):
    fixed = grid_like((50, 44, 26), (3, 3.5, 4), (0.1, -0.1, 0.2), flips=(-1, 1, 1))
    write(sitk.Resample(itk_phantom(0)[0], fixed), "fixed.nii.gz")
    for image, name in zip(itk_phantom(1), ("moving", "labels"), strict=True):
        write(moved(image, (12, -8, 5), degrees=10)[0], f"{name}.nii.gz")


def assert_same(first, second, where=...):
    assert np.mean(abs(array(first) - array(second))[where] > 1) < 1e-3


def test_antspy_reproduces_our_images_and_we_reproduce_its():
    assert command("register fixed.nii.gz moving.nii.gz --also ants --out out") == 0
    cases = [
        ("field.nii", "there", ["out/field.nii.gz"], [False]),
        ("parts.nii", "there", ["out/1Warp.nii.gz", "out/0GenericAffine.mat"], [False, False]),
        ("composite.nii", "there", ["out/Composite.h5"], [False]),
        ("back_parts.nii", "back", ["out/0GenericAffine.mat", "out/1InverseWarp.nii.gz"], [True, False]),
        ("back_composite.nii", "back", ["out/InverseComposite.h5"], [False]),
    ]
    subprocess.run([os.environ.get("ANTS_PYTHON", sys.executable), "-c", ANTS.format(cases=cases)], check=True)
    for name in ("field.nii", "parts.nii", "composite.nii"):
        assert_same(name, "out/warped.nii.gz")
    assert_same("back_parts.nii", "back_composite.nii")
    assert command("apply out/inverse_field.nii.gz fixed.nii.gz --out back.nii") == 0
    organs = array("labels.nii.gz") > 0
    assert np.corrcoef(array("back.nii")[organs], array("back_parts.nii")[organs])[0, 1] > 0.995
    assert command("apply theirs_1Warp.nii.gz moving.nii.gz --then theirs_0GenericAffine.mat --out there.nii") == 0
    assert_same("there.nii", "theirs_there.nii")
    chain = "[theirs_0GenericAffine.mat,1] --then theirs_1InverseWarp.nii.gz"
    assert command(f"apply {chain} fixed.nii.gz --reference moving.nii.gz --out home.nii") == 0
    assert_same("home.nii", "theirs_back.nii")


def test_a_nipype_workflow_registers_and_applies(here):
    from nipype import Node, Workflow
    from nipype.interfaces import ants
    from rankreg.integrations.nipype import ApplyTransforms, Registration

    fixed, moving, labels = (str(here / f"{name}.nii.gz") for name in ("fixed", "moving", "labels"))
    register = Node(Registration(fixed_image=fixed, moving_image=moving), "register")
    there = Node(ApplyTransforms(input_image=moving, reference_image=fixed), "there")
    back = Node(ApplyTransforms(input_image=fixed, reference_image=moving), "back")
    carry = Node(ApplyTransforms(input_image=labels, reference_image=fixed, interpolation="GenericLabel"), "carry")
    workflow = Workflow("flow", base_dir=str(here))
    workflow.connect(register, "reverse_forward_transforms", there, "transforms")
    workflow.connect(register, "composite_transform", carry, "transforms")
    workflow.connect(register, "reverse_transforms", back, "transforms")
    workflow.connect(register, "reverse_invert_flags", back, "invert_transform_flags")
    workflow.config["execution"] = {"remove_unnecessary_outputs": False, "poll_sleep_duration": 0.1}
    workflow.run("MultiProc", {"n_procs": 2})
    assert_same("flow/there/moving_trans.nii.gz", "flow/register/warped.nii.gz")
    organs = array(labels) > 0
    images = array("flow/back/fixed_trans.nii.gz"), array("flow/register/inverse_warped.nii.gz")
    assert np.corrcoef(images[0][organs], images[1][organs])[0, 1] > 0.995
    whole = sitk.ReadTransform("flow/register/Composite.h5")
    truth = sitk.Resample(sitk.ReadImage(labels), sitk.ReadImage(fixed), whole, sitk.sitkNearestNeighbor)
    assert np.mean(array("flow/carry/labels_trans.nii.gz") != array(truth)) < 1e-3
    theirs = {*ants.Registration.output_spec().get(), *ants.RegistrationSynQuick.output_spec().get()}
    assert theirs - set(Registration.output_spec().get()) == {"save_state", "metric_value", "elapsed_time"}


def test_the_motion_interface_gives_each_frames_transform(here):
    from nipype import Node
    from rankreg.integrations.nipype import MotionCorrection

    image = itk_phantom(0)[0]
    frames = [sitk.Resample(image, sitk.TranslationTransform(3, (2 * n, 0, 0))) for n in range(3)]
    series = write(sitk.JoinSeries(frames), here / "series.nii.gz")
    outputs = Node(MotionCorrection(input_image=series), "motion", base_dir=str(here)).run().outputs
    for frame, file, corrected in zip(frames, outputs.forward_transforms, array(outputs.warped_image), strict=True):
        assert np.mean(abs(array(sitk.Resample(frame, sitk.ReadTransform(file))) - corrected) > 1) < 1e-3
    shifts = [sitk.ReadTransform(file).TransformPoint((0, 0, 0))[0] for file in outputs.forward_transforms]
    np.testing.assert_allclose(shifts, [2, 0, -2], atol=0.2)


def test_pybids_finds_the_derivatives():
    from bids import BIDSLayout

    make_bids(Path("raw"))
    assert command("cohort raw --fixed ses-1_T1w --moving ses-2_T2w --out raw/derivatives/rankreg") == 0
    [found] = BIDSLayout("raw", derivatives=True).get(scope="rankreg", desc="registered", extension=".nii.gz")
    assert {key: found.entities[key] for key in ("subject", "session", "space", "suffix")} == {
        "subject": "01",
        "session": "2",
        "space": "ses1T1w",
        "suffix": "T2w",
    }
    assert "bids:raw:sub-01/ses-2/anat/sub-01_ses-2_T2w.nii.gz" in found.get_metadata()["Sources"]
