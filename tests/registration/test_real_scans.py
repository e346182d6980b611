"""Floors on a few real pairs, a little below what the defaults reach."""

import dataclasses

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from heads import motion
from rankreg.geometry.grid import Grid
from scipy import ndimage
from support import SHARED, array, as_itk, error_mm, itk_dice, needs_shared, smooth_warp, with_values

pytestmark = needs_shared
IDENTITY = sitk.Transform(3, sitk.sitkIdentity)


def scan_and_labels(folder, number):
    path = sorted((SHARED / folder / "train/images").iterdir())[number]
    return path, sitk.ReadImage(str(path.parents[1] / "labels" / path.name), sitk.sitkUInt16)


def remapped(path, levels, values):
    image = sitk.ReadImage(str(path), sitk.sitkFloat32)
    low, high = np.percentile(array(image), [0.5, 99.5])
    return with_values(image, np.interp((array(image) - low) / (high - low), levels, values))


def noisy(image, sigma, seed):
    real, imaginary = np.random.default_rng(seed).normal(0, sigma, (2, *array(image).shape))
    return with_values(image, np.hypot(array(image) + real, imaginary))


def with_turned_header(image, seed):
    """The image, and the matrix of its turn."""
    turn = np.eye(4)
    turn[:3, :3] = np.reshape(motion(135, 0, seed).GetMatrix(), (3, 3))
    return dataclasses.replace(image, grid=Grid(image.grid.shape, turn @ image.grid.affine)), turn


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


@pytest.mark.parametrize("offset", [0, 1024])  # public sets often store CT without its sign
def test_lung_landmarks_meet(offset):
    points = [np.loadtxt(SHARED / f"lung/{name}.csv", delimiter=",", skiprows=1) for name in ("baseline", "followup")]
    scans = [sitk.ReadImage(str(SHARED / f"lung/{name}.nii.gz")) + offset for name in ("baseline", "followup")]
    result = rankreg.register(*scans)
    assert result.summary()["subjects"] == "same"
    to_ras = [-1, -1, 1]
    assert np.linalg.norm(result.transform(points[0] * to_ras) - points[1] * to_ras, axis=1).mean() < 1.45


def test_abdomens_that_were_scanned_at_other_heights_meet(tmp_path):
    """With matched centres their outlines fit well, and the kidneys lie 7 cm apart."""
    (fixed, truth), (moving, labels) = scan_and_labels("abdomen", 1), scan_and_labels("abdomen", 6)
    assert itk_dice(as_itk(rankreg.register(fixed, moving).transform, tmp_path), truth, labels) > 0.8


@pytest.mark.parametrize(("folder", "numbers"), [("heart_ed", (47, 48)), ("heart_ed", (44, 10)), ("abdomen", (2, 4))])
def test_two_people_in_two_contrasts_are_found_to_be_so(folder, numbers):
    fixed, moving = (scan_and_labels(folder, number)[0] for number in numbers)
    found = rankreg.register(fixed, remapped(moving, [0, 0.3, 0.65, 1], [0.4, 1, 0, 0.3]), check=False).summary()
    assert (found["subjects"], found["contrast"]) == ("different", "different")


def brain_of(image):
    """By the template, which is laid over the scan."""
    template = SHARED / "mni152/T1_brain.nii.gz"
    return rankreg.register(image, template, check=False).warp(rankreg.Image.read(template)).array > 15


@pytest.mark.slow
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
    like_t2 = remapped(moving, [0, 0.3, 0.65, 1], [0, 1, 0.5, 0.2])
    assert itk_dice(as_itk(rankreg.register(fixed, like_t2).transform, tmp_path), truth, labels) > 0.6


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_heart_contracts_in_another_contrast_too(tmp_path, number):
    (fixed, truth), (moving, labels) = scan_and_labels("heart_ed", number), scan_and_labels("heart_es", number)
    result = rankreg.register(fixed, remapped(moving, [0, 1], [1, 0]))
    assert itk_dice(as_itk(result.transform, tmp_path), truth, labels) > 0.78


def test_a_t2_and_a_bent_flair_are_not_taken_for_one_contrast(tmp_path):
    visit = SHARED / "brain_contrasts/train/p01_1"
    t2, flair = (sitk.ReadImage(str(visit / f"{name}.nii.gz"), sitk.sitkFloat32) for name in ("T2", "FLAIR"))
    warp, body = smooth_warp(t2, 0, 20), t2 > float(array(t2).mean())
    result = rankreg.register(sitk.Resample(t2, warp, sitk.sitkBSpline), flair)
    assert result.summary()["contrast"] == "different"
    assert error_mm(as_itk(result.transform, tmp_path), warp, body) < 0.5 * error_mm(IDENTITY, warp, body)


@pytest.mark.slow
@pytest.mark.parametrize(("contrast", "sigma", "bound_mm"), [("T1", 0.08, 1), ("T2", 0.15, 2)])
def test_noise_does_not_make_two_people_of_one_patient(tmp_path, contrast, sigma, bound_mm):
    visit = SHARED / "brain_contrasts/train/p01_1"
    first, second = (remapped(visit / f"{name}.nii.gz", [0, 1], [0, 1]) for name in ("T1", contrast))
    warp = smooth_warp(first, 0, 5)
    result = rankreg.register(noisy(sitk.Resample(first, warp, sitk.sitkBSpline), sigma, 0), noisy(second, sigma, 1))
    assert result.summary()["subjects"] == "same"
    assert error_mm(as_itk(result.transform, tmp_path), warp, first > 0.2) < bound_mm


@pytest.mark.parametrize("patient", ["STS_001", "STS_008", "STS_014"])
def test_a_limbs_pet_and_mr_are_found_to_be_one_patients(patient):
    folder = SHARED / "pet_ct_mr/train" / patient
    for names in (("PET", "MR"), ("MR", "PET")):
        found = rankreg.register(*(folder / f"{name}.nii.gz" for name in names), check=False).measurements
        assert found.same_subject and found.motion != "free"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_stripped_template_finds_a_head_at_any_turn(seed):
    template, head = SHARED / "mni152/T1_brain.nii.gz", rankreg.Image.read(scan_and_labels("brain", seed)[0])
    turned, turn = with_turned_header(head, seed)
    options = {"transform": "affine", "preset": "fast", "check": False}
    upright, found = (rankreg.register(template, each, **options).transform.matrix for each in (head, turned))
    assert abs(np.linalg.solve(turn, found) - upright)[:3, :3].max() < 0.1


def scanned_again(image, moved, seed, sigma):
    return noisy(sitk.Resample(image, moved, sitk.sitkBSpline, useNearestNeighborExtrapolator=True), sigma, seed)


def about_its_centre(image, moved):
    moved.SetCenter(image.TransformContinuousIndexToPhysicalPoint([(side - 1) / 2 for side in image.GetSize()]))
    return moved


@pytest.mark.parametrize(("folder", "number"), [("hippocampus", 0), ("hippocampus", 1), ("heart_ed", 0)])
@pytest.mark.parametrize(("sigma", "shading"), [(0.15, 1), (0.03, 2.2)])
def test_a_small_scan_that_has_only_moved_gets_no_free_field(tmp_path, folder, number, sigma, shading):
    image = remapped(scan_and_labels(folder, number)[0], [0, 1], [0, 1])
    moved = about_its_centre(image, motion(5, 2))
    shaded = with_values(image, array(image) * np.geomspace(1 / shading, 1, image.GetWidth()))
    result = rankreg.register(scanned_again(image, IDENTITY, 0, sigma), scanned_again(shaded, moved, 1, sigma))
    assert result.measurements.motion == "smooth"
    assert error_mm(as_itk(result.transform, tmp_path), moved.GetInverse(), image > 0.2) < 0.4 * image.GetSpacing()[0]


def error_of_a_turned_crop_mm(seed):
    path = scan_and_labels("hippocampus", seed)[0]
    part = rankreg.Image.read(
        remapped(path, [0, 0.06, 0.2, 0.45, 0.65, 1], [0, 0.05, 1, 0.55, 0.35, 0.6])[:-6, 8:, :-6]
    )
    turned, turn = with_turned_header(part, seed)
    found, points = rankreg.register(path, turned, check=False).transform, part.grid.points_at(np.eye(3) * 15 + 5)
    return np.linalg.norm(found(points) - points @ turn[:3, :3].T, axis=1).max()


@pytest.mark.slow
def test_a_crop_in_another_contrast_is_seldom_lost_at_a_far_turn():
    assert sum(error_of_a_turned_crop_mm(seed) > 1 for seed in range(12)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("contrast", "visit"), [("FLAIR", "p01_1"), ("FLAIR", "p19_2"), ("T2", "p01_2")])
def test_another_persons_cortex_is_met_in_another_contrast(tmp_path, contrast, visit):
    """The visit's T1, which the registration never sees, judges it."""
    (path, labels), folder = scan_and_labels("brain", 0), SHARED / "brain_contrasts/train" / visit
    result = rankreg.register(path, folder / f"{contrast}.nii.gz", check=False)
    assert (result.summary()["subjects"], result.summary()["contrast"]) == ("different", "different")
    fixed, unseen = (sitk.ReadImage(str(each), sitk.sitkFloat32) for each in (path, folder / "T1.nii.gz"))
    warped = sitk.Resample(unseen, fixed, as_itk(result.transform, tmp_path))
    inside = ndimage.binary_erosion((array(labels) > 0) & (array(warped) > 0), iterations=2)
    details = [(array(each) - ndimage.gaussian_filter(array(each), 2))[inside] for each in (fixed, warped)]
    assert np.corrcoef(*details)[0, 1] > 0.45


@pytest.mark.slow
def test_a_smooth_whole_head_is_not_taken_for_the_patient_who_agrees_with_it(tmp_path):
    """It stands for a template."""
    (fixed, truth), (moving, labels) = scan_and_labels("brain", 2), scan_and_labels("brain", 3)
    result = rankreg.register(sitk.SmoothingRecursiveGaussian(sitk.ReadImage(str(fixed), sitk.sitkFloat32), 2), moving)
    assert result.measurements.agreement["free"] > 0.52
    assert result.summary()["subjects"] == "different"
    assert itk_dice(as_itk(result.transform, tmp_path), truth, labels) > 0.66


@pytest.mark.slow
@pytest.mark.parametrize(("change", "floor"), [("curve", 0.66), ("noise", 0.64)])
def test_a_head_from_another_scanner_loses_little(tmp_path, change, floor):
    (fixed, truth), (moving, labels) = scan_and_labels("brain", 0), scan_and_labels("brain", 1)
    levels = np.linspace(0, 1, 50)
    if change == "curve":
        fixed = remapped(fixed, levels, np.sqrt(levels))
    else:
        moving = noisy(remapped(moving, levels, levels), 0.15, 0)
    assert itk_dice(as_itk(rankreg.register(fixed, moving).transform, tmp_path), truth, labels) > floor


@pytest.mark.slow
def test_a_smooth_pet_on_fine_voxels_gets_no_free_field(tmp_path):
    """It is made from the T1: grey matter takes up most, and the scalp a little."""
    path, labels = scan_and_labels("brain", 2)
    t1 = remapped(path, [0, 1], [0, 1])
    in_brain = np.interp(array(t1), [0, 0.25, 0.5, 0.62, 0.8, 1], [0, 0.1, 1, 0.9, 0.3, 0.25])
    uptake = np.where(array(labels) > 0, in_brain, 0.12 * (array(t1) > 0.15))
    counts = uptake + np.random.default_rng(0).normal(0, 0.4, uptake.shape) * np.sqrt(uptake)
    result = rankreg.register(with_values(t1, ndimage.gaussian_filter(counts, 1.3)), t1)
    assert error_mm(as_itk(result.transform, tmp_path), IDENTITY, labels > 0) < 0.5
