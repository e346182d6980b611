"""Floors on a few real pairs, a little below what the defaults reach."""

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from heads import motion
from scipy import ndimage
from support import SHARED, array, as_itk, error_mm, itk_dice, needs_shared, with_values

pytestmark = needs_shared


def scan_and_labels(folder, number):
    path = sorted((SHARED / folder / "train/images").iterdir())[number]
    return path, sitk.ReadImage(str(path.parents[1] / "labels" / path.name), sitk.sitkUInt16)


@pytest.mark.parametrize(
    ("fixed", "moving", "floor"),
    [
        (("hippocampus", 0), ("hippocampus", 2), 0.84),
        (("kidney_right", 0), ("kidney_right", 1), 0.9),
        (("heart_ed", 0), ("heart_es", 0), 0.83),
        (("heart_ed", 1), ("heart_ed", 2), 0.81),
        (("brain", 0), ("brain", 1), 0.69),
    ],
)
def test_labels_overlap(tmp_path, fixed, moving, floor):
    (fixed, truth), (moving, labels) = scan_and_labels(*fixed), scan_and_labels(*moving)
    assert itk_dice(as_itk(rankreg.register(fixed, moving).transform, tmp_path), truth, labels) > floor


def test_a_clinical_t1_meets_its_flair(tmp_path):
    visit = sorted((SHARED / "brain_contrasts/train").iterdir())[0]
    flair, t1 = (sitk.ReadImage(str(visit / f"{name}.nii.gz"), sitk.sitkFloat32) for name in ("FLAIR", "T1"))
    moved = motion(10, 15)
    moved.SetCenter(t1.TransformIndexToPhysicalPoint([side // 2 for side in t1.GetSize()]))
    result = rankreg.register(flair, sitk.Resample(t1, moved, sitk.sitkBSpline, useNearestNeighborExtrapolator=True))
    assert error_mm(as_itk(result.transform, tmp_path), moved.GetInverse(), flair > float(array(flair).mean())) < 0.6
    assert result.doubts == []


def test_a_whole_head_fills_a_stripped_template_and_no_more():
    template, (head, labels) = SHARED / "mni152/T1_brain.nii.gz", scan_and_labels("brain", 1)
    result = rankreg.register(template, head, preset="fast")
    found = ndimage.binary_closing(result.warp(rankreg.LabelMap.read(labels)).array > 0, iterations=4)
    truth = array(template) > 0
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.95


def test_lung_landmarks_meet():
    points = [np.loadtxt(SHARED / f"lung/{name}.csv", delimiter=",", skiprows=1) for name in ("baseline", "followup")]
    result = rankreg.register(SHARED / "lung/baseline.nii.gz", SHARED / "lung/followup.nii.gz")
    to_ras = [-1, -1, 1]
    assert np.linalg.norm(result.transform(points[0] * to_ras) - points[1] * to_ras, axis=1).mean() < 1.45


def test_abdomens_that_were_scanned_at_other_heights_meet(tmp_path):
    """With matched centres their outlines fit well, and the kidneys lie 7 cm apart."""
    (fixed, truth), (moving, labels) = scan_and_labels("abdomen", 1), scan_and_labels("abdomen", 6)
    assert itk_dice(as_itk(rankreg.register(fixed, moving).transform, tmp_path), truth, labels) > 0.8


@pytest.mark.parametrize(("folder", "numbers"), [("heart_ed", (47, 48)), ("heart_ed", (44, 10)), ("abdomen", (2, 4))])
def test_two_people_in_two_contrasts_are_found_to_be_so(folder, numbers):
    fixed, moving = (sitk.ReadImage(str(scan_and_labels(folder, number)[0]), sitk.sitkFloat32) for number in numbers)
    low, high = np.percentile(array(moving), [0.5, 99.5])
    remapped = np.interp((array(moving) - low) / (high - low), [0, 0.3, 0.65, 1], [0.4, 1, 0, 0.3])
    found = rankreg.register(fixed, with_values(moving, remapped), check=False).summary()
    assert (found["subjects"], found["contrast"]) == ("different", "different")


def brain_of(image):
    """By the template, which is laid over the scan."""
    template = SHARED / "mni152/T1_brain.nii.gz"
    return rankreg.register(image, template, check=False).warp(rankreg.Image.read(template)).array > 15


@pytest.mark.parametrize("visit", ["p01_2", "p19_2"])
def test_a_clinical_t1_keeps_its_bright_scalp_out_of_the_template(visit):
    template = SHARED / "mni152/T1_brain.nii.gz"
    result = rankreg.register(template, SHARED / f"brain_contrasts/train/{visit}/T1.nii.gz", preset="fast")
    within = result.warped.array[array(template) > 0]
    assert np.mean(within > 1.45 * np.median(within)) < 0.005  # only fat is so bright
    assert result.summary()["subjects"] == "different"


def test_a_stripped_flair_meets_its_whole_t1(tmp_path):
    visit = SHARED / "brain_contrasts/train/p01_2"
    flair, t1 = (sitk.ReadImage(str(visit / f"{name}.nii.gz"), sitk.sitkFloat32) for name in ("FLAIR", "T1"))
    flair, moved = with_values(flair, array(flair) * brain_of(flair)), motion(10, 15)
    moved.SetCenter(t1.TransformIndexToPhysicalPoint([side // 2 for side in t1.GetSize()]))
    result = rankreg.register(flair, sitk.Resample(t1, moved, sitk.sitkBSpline, useNearestNeighborExtrapolator=True))
    assert error_mm(as_itk(result.transform, tmp_path), moved.GetInverse(), flair > 0) < 0.6


def test_two_stripped_brains_are_not_taken_for_one_patient():
    def stripped(number):
        path, labels = scan_and_labels("brain", number)
        image = sitk.ReadImage(str(path), sitk.sitkFloat32)
        brain = ndimage.binary_fill_holes(ndimage.binary_closing(array(labels) > 0, iterations=2))
        return with_values(image, array(image) * brain)

    assert rankreg.register(stripped(5), stripped(10), check=False).summary()["subjects"] == "different"


def test_bright_fluid_is_not_drawn_onto_another_persons_fat(tmp_path):
    (fixed, truth), (moving, labels) = scan_and_labels("brain", 3), scan_and_labels("brain", 8)
    moving = sitk.ReadImage(str(moving), sitk.sitkFloat32)
    low, high = np.percentile(array(moving), [0.5, 99.5])
    like_t2 = with_values(moving, np.interp((array(moving) - low) / (high - low), [0, 0.3, 0.65, 1], [0, 1, 0.5, 0.2]))
    assert itk_dice(as_itk(rankreg.register(fixed, like_t2).transform, tmp_path), truth, labels) > 0.6
