"""Our DICOM objects in other hands: plastimatch places them, and dciodvfy finds no error in them.

Usage: pytest tests/peers/check_radiotherapy.py    (needs Debian's plastimatch and dicom3tools)
"""

import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest
import rankreg
import SimpleITK as sitk
from support import (
    array,
    carry_real_contours,
    command,
    error_mm,
    field_on,
    grid_like,
    itk_phantom,
    mean_dice,
    needs_shared,
    read_dicom,
    smooth_warp,
    write,
)

pytestmark = pytest.mark.usefixtures("here")
TURN = sitk.Euler3DTransform((0, 0, 0), 0.1, 0.05, -0.2, (6, -4, 3))


def plastimatch(line):
    done = subprocess.run(["plastimatch", *line.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def assert_valid(*files):
    for file in files:
        done = subprocess.run(["dciodvfy", file], capture_output=True, text=True, errors="replace")
        assert not [line for line in done.stderr.splitlines() if line.startswith("Error")], file
        assert done.returncode == 0, file


@pytest.fixture
def _case(here):
    """A CT with structures and a dose in moving/, and another CT in fixed/, all written by plastimatch."""
    image, labels = itk_phantom(0, (30, 56, 56), 2.5)
    write(sitk.Cast(image - 500, sitk.sitkInt16), "moving.mha")
    write(labels, "labels.mha")
    write(sitk.SmoothingRecursiveGaussian(image / 10, 8), "dose.mha")
    write(sitk.Resample(sitk.ReadImage("moving.mha"), grid_like((64, 60, 28), (2, 2.2, 3)), TURN), "fixed.mha")
    write(sitk.Cast(labels > 0, sitk.sitkUInt8) + 2 * (labels == 2), "bits.mha")  # two structures that overlap
    Path("names.txt").write_text("0|255\\0\\0|body\n1|0\\255\\0|wall\n")
    plain = "--filenames-without-uids --patient-name Phantom^A --patient-id 1"
    extras = "--input-dose-img dose.mha --input-ss-img bits.mha --input-ss-list names.txt"
    plastimatch(f"convert --input moving.mha {extras} --output-dicom moving {plain}")
    plastimatch(f"convert --input fixed.mha --output-dicom fixed {plain}")
    sitk.WriteTransform(sitk.AffineTransform(TURN.GetMatrix(), TURN.GetTranslation()), "turn.tfm")


@pytest.mark.usefixtures("_case")
def test_plastimatch_puts_our_structures_and_dose_where_it_puts_its_own():
    fixed = sitk.ReadImage("fixed.mha")
    assert command("apply turn.tfm moving/rtss.dcm --reference fixed --out rs.dcm") == 0
    assert command("apply turn.tfm moving/dose.dcm --reference fixed --out rd.dcm") == 0
    plastimatch("convert --input rs.dcm --fixed fixed.mha --output-prefix masks")
    plastimatch("convert --input rd.dcm --output-dose-img read.mha")
    ours, labels = rankreg.apply("turn.tfm", "moving/rtss.dcm", reference="fixed"), sitk.ReadImage("labels.mha")
    for name, mask in (("body", labels > 0), ("wall", labels == 2)):
        truth = array(sitk.Resample(sitk.Cast(mask, sitk.sitkFloat32), fixed, TURN)) > 0.5
        assert mean_dice(ours.mask(name), array(f"masks/{name}.mha")) > 0.99
        assert mean_dice(truth, array(f"masks/{name}.mha")) > 0.9
    assert sitk.ReadImage("read.mha").IsSameImageGeometryAs(fixed, 1e-3, 1e-5)
    np.testing.assert_allclose(
        array("read.mha"), array(sitk.Resample(sitk.ReadImage("dose.mha"), fixed, TURN)), atol=0.01
    )
    assert_valid("rs.dcm", "rd.dcm")


@pytest.mark.usefixtures("_case")
def test_plastimatch_writes_the_same_registration_and_we_read_it():
    """It reads no registration object, not even its own, so the two are compared."""

    def matrices(path):
        sides = pydicom.dcmread(path).RegistrationSequence
        steps = {side.FrameOfReferenceUID: side.MatrixRegistrationSequence[0].MatrixSequence[0] for side in sides}
        return {frame: np.array(step.FrameOfReferenceTransformationMatrix, float) for frame, step in steps.items()}

    plastimatch("xf-convert --input turn.tfm --fixed-rcs fixed --moving-rcs moving --output-dicom theirs")
    [theirs] = Path("theirs").iterdir()
    assert command("apply turn.tfm --compose --reference fixed --scan moving --out ours.dcm") == 0
    assert matrices("ours.dcm").keys() == matrices(theirs).keys()
    for frame, matrix in matrices(theirs).items():
        np.testing.assert_allclose(matrices("ours.dcm")[frame], matrix, atol=1e-5)
    rankreg.compose(theirs).save("read.tfm")
    assert error_mm(sitk.ReadTransform("read.tfm"), TURN, sitk.ReadImage("fixed.mha") * 0 + 1) < 1e-3


@pytest.mark.usefixtures("_case")
def test_every_kind_of_object_is_valid():
    write(field_on(sitk.ReadImage("fixed.mha"), smooth_warp(sitk.ReadImage("fixed.mha"), 0, 3)), "field.nii")
    assert command("apply turn.tfm --compose --reference fixed --scan moving --out spatial.dcm") == 0
    assert command("apply field.nii --compose --reference fixed --scan moving --out deformable.dcm") == 0
    assert command("apply turn.tfm labels.mha --reference fixed --out seg.dcm") == 0
    assert command("apply turn.tfm moving --reference fixed --dicom series --out registered") == 0
    assert_valid("spatial.dcm", "deformable.dcm", "seg.dcm", "registered/0001.dcm")
    plastimatch("convert --input registered --output-img read.mha")
    np.testing.assert_array_equal(array("read.mha"), array(read_dicom("registered")))


@needs_shared
def test_real_contours_from_mr_lie_on_the_cts_own_for_plastimatch():
    carry_real_contours()
    for found, scan, least in (("on_ct.dcm", "CT", 0.85), ("back.dcm", "MR_T1", 0.97)):
        write(read_dicom(f"case/{scan}/image"), "grid.mha")
        plastimatch(f"convert --input {found} --fixed grid.mha --output-prefix ours{scan}")
        plastimatch(f"convert --input case/{scan}/mask/RS.dcm --fixed grid.mha --output-prefix drawn")
        dice = mean_dice(array(f"drawn/GTV_Mass_{scan}.mha"), array(f"ours{scan}/GTV_Mass_MR_T1.mha"))
        print(f"Dice on the {scan}: {dice:.3f}")
        assert dice > least
    for scan in ("MR_T1", "PET"):
        assert (
            command(f"apply out/field.nii.gz case/{scan}/image --reference case/CT/image --dicom series --out {scan}")
            == 0
        )
    assert_valid("on_ct.dcm", "back.dcm", "MR_T1/0001.dcm", "PET/0001.dcm")
