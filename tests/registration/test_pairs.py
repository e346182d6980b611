"""The pairs that users bring, with default settings, on generated heads whose true map is known."""

import dataclasses
import json

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from heads import FLUID, GREY, GRID, VOXEL, WHITE, ball, head, motion, person, region, scanned
from rankreg.cli import main
from rankreg.demo.anatomy import Head
from rankreg.demo.inputs import _Scanner
from support import array, as_itk, error_mm, grid_like, smooth_warp, with_values, write

BRAIN = sitk.BinaryFillhole(region(FLUID, GREY, WHITE))
IDENTITY = sitk.Transform(3, sitk.sitkIdentity)


@pytest.fixture
def error(tmp_path):
    """Of a result, in voxels."""
    return lambda result, truth, within=BRAIN: error_mm(as_itk(result.transform, tmp_path), truth, within) / VOXEL


def stripped(image, mask=BRAIN):
    return with_values(image, array(image) * array(mask))


@pytest.mark.parametrize(
    ("first", "second", "bound"), [("FLAIR", "T1", 0.1), ("T1", "T2", 0.1), ("T1", "PET", 0.3), ("CT", "T1", 0.2)]
)
def test_two_contrasts_are_aligned_and_no_deformation_is_invented(error, first, second, bound):
    moved = motion(10, 12)
    result = rankreg.register(scanned(head(first)), scanned(head(second), moved, seed=1))
    assert error(result, moved.GetInverse()) < bound
    assert result.transform.is_linear
    assert (result.summary()["subjects"], result.summary()["contrast"]) == ("same", "different")


def test_two_stripped_contrasts_are_aligned(error):
    moved = motion(8, 9)
    mask = sitk.Resample(BRAIN, moved, sitk.sitkNearestNeighbor)
    result = rankreg.register(stripped(scanned(head("T1"))), stripped(scanned(head("T2"), moved, seed=1), mask))
    assert error(result, moved.GetInverse()) < 0.15


def test_a_coarse_pet_as_the_fixed_scan_is_not_taken_for_another_person(error):
    """Its edges run as the FLAIR's do, and it agrees with it as poorly as another person's FLAIR would."""
    moved, coarse = motion(5, 8), grid_like((30, 34, 28), (5.5, 5.5, 5.5))
    result = rankreg.register(scanned(head("PET"), moved, coarse, noise=100), scanned(head("FLAIR"), seed=1))
    assert result.measurements.same_subject
    assert error(result, moved) < 0.5


def test_shading_over_faint_texture_is_not_taken_for_a_deformation(error):
    """As in the soft tissue of a cone beam, which is darker in the middle."""
    x, y = np.meshgrid(*(np.linspace(-1, 1, side) for side in GRID.GetSize()[:2]))
    moved = motion(3, 5)
    cupped = array(scanned(head("CT"), moved, noise=3)) + 300 * (x**2 + y**2)
    result = rankreg.register(scanned(head("CT"), seed=1, noise=3), with_values(GRID, cupped.astype(np.float32)))
    assert error(result, moved.GetInverse()) < 0.15


def test_noise_that_shifts_one_scans_range_is_not_taken_for_focal_change():
    result = rankreg.register(scanned(head()), scanned(head(), motion(3, 5), seed=1, noise=60))
    assert (result.measurements.motion, result.measurements.focal_change) == ("smooth", False)


def test_pet_on_its_own_coarse_grid_finds_the_ct(error):
    moved = motion(5, 8)
    pet = scanned(head("PET"), moved, grid_like((30, 34, 28), (5.5, 5.5, 5.5)), noise=15)
    assert error(rankreg.register(scanned(head("CT"), noise=3), pet), moved.GetInverse()) < 0.5


@pytest.mark.parametrize("transform", ["rigid", "deformable"])
@pytest.mark.parametrize(("degrees", "shift_mm"), [(0, 20), (0, 0.2), (0.1, 0)])
def test_a_rigid_motion_is_found_however_small(error, transform, degrees, shift_mm):
    moved = motion(degrees, shift_mm)
    result = rankreg.register(scanned(head()), scanned(head(), moved, seed=1), transform=transform)
    assert error(result, moved.GetInverse()) * VOXEL < 0.04
    assert (result.summary()["subjects"], result.summary()["contrast"]) == ("same", "same")


@pytest.mark.parametrize("transform", ["rigid", "deformable"])
def test_a_slab_near_its_place_is_not_lost(error, transform):
    moved, slab = motion(4, 5), grid_like((56, 64, 6), (3, 3, 4), centre=(0, 0, 12))
    result = rankreg.register(scanned(head("T1")), scanned(head("T2"), moved, slab), transform=transform)
    assert error(result, moved.GetInverse(), BRAIN * ball((0, 0, 12), 45)) < 0.25


@pytest.mark.parametrize(("radius_mm", "origin_mm"), [(55, (300, -200, 500)), (55, (0, 0, 0)), (70, (0, 0, 0))])
def test_a_cone_beam_with_its_own_origin_and_edge_is_found(error, radius_mm, origin_mm):
    moved = motion(4, 6)
    x, y = np.meshgrid(*((np.arange(side) - (side - 1) / 2) * VOXEL for side in GRID.GetSize()[:2]))
    whole = array(scanned(head("CT"), moved, noise=3))
    cone = with_values(GRID, np.where(np.hypot(x, y - 20) < radius_mm, whole, -1000))
    cone.SetOrigin(np.add(GRID.GetOrigin(), origin_mm).tolist())
    result = rankreg.register(scanned(head("CT"), seed=1, noise=3), cone)
    truth = sitk.CompositeTransform([sitk.TranslationTransform(3, origin_mm), moved.GetInverse()])
    assert error(result, truth, BRAIN * ball((0, 20, 0), 50)) < 0.15


def test_a_patient_who_moves_over_a_still_table_is_followed(error):
    table, moved = np.zeros(array(GRID).shape, np.float32), motion(3, 5)
    table[:, 1:3], table[::4, 1:4] = 1500, 2000
    fixed, moving = (
        with_values(GRID, array(scanned(head("CT"), each, seed=seed, noise=3)) + table)
        for seed, each in enumerate((IDENTITY, moved))
    )
    assert error(rankreg.register(fixed, moving, transform="rigid"), moved.GetInverse()) < 0.1


@pytest.mark.parametrize("seed", range(6))
def test_any_turn_is_found_without_a_hint(error, seed):
    moved = motion((90, 150, 180)[seed % 3], 8, seed)
    moving = scanned(head("T2" if seed < 3 else "T1"), moved, grid_like((60, 60, 60), (VOXEL,) * 3))
    result = rankreg.register(scanned(head("T1")), moving, transform="rigid" if seed % 2 else "deformable")
    assert error(result, moved.GetInverse()) < 0.1
    assert result.doubts == []


@pytest.mark.parametrize("role", ["fixed", "moving"])
def test_a_stripped_brain_meets_the_brain_of_a_whole_head(tmp_path, role):
    """Of another person, so that a free field could draw the scalp in."""
    other = sitk.BinaryFillhole(region(FLUID, GREY, WHITE, seed=1))
    pair, brains = [stripped(scanned(head())), scanned(head(seed=1))], [BRAIN, other]
    if role == "moving":
        pair, brains = pair[::-1], brains[::-1]
    result = rankreg.register(*pair)
    found, truth = array(sitk.Resample(brains[1], as_itk(result.transform, tmp_path), 1)), array(brains[0])
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.94
    assert result.measurements.blank == (role,)


@pytest.mark.parametrize(
    ("value", "masked", "warp_mm"), [(1100, False, 0), (50, False, 0), (50, True, 0), (1100, False, 6), (50, True, 6)]
)
def test_a_lesion_in_one_scan_keeps_its_volume_and_its_surroundings(error, value, masked, warp_mm):
    warp, lesion = smooth_warp(GRID, 1, warp_mm), ball((18, 15, -10), 14)
    moving = with_values(GRID, np.where(array(lesion), value, array(scanned(head(), seed=1))))
    result = rankreg.register(scanned(head(), warp), moving, moving_mask=1 - lesion if masked else None)
    truth = array(sitk.Resample(lesion, warp, sitk.sitkNearestNeighbor)).sum()
    assert result.warp(rankreg.LabelMap.read(lesion)).array.sum() / truth == pytest.approx(1, abs=0.1)
    assert error(result, warp, ball((18, 15, -10), 24)) < (0.2 if warp_mm else 0.05)


@pytest.mark.parametrize("masked", [False, True])
def test_a_lesion_keeps_its_volume_under_a_free_field(masked):
    lesion = ball((18, 15, -10), 14)
    moving = with_values(GRID, np.where(array(lesion), 1100, array(scanned(head(), seed=1))))
    mask = 1 - ball((18, 15, -10), 20) if masked else None
    plan = rankreg.register(scanned(head()), scanned(head(seed=1))).plan.as_dict()
    if not masked:
        plan["stages"].insert(1, {"stage": "missing_tissue", "spacing_mm": 4})
    plan["stages"][0]["search"] = False
    result = rankreg.register(scanned(head()), moving, moving_mask=mask, plan=plan)
    assert result.warp(rankreg.LabelMap.read(lesion)).array.sum() / array(lesion).sum() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("contrast", "bound"), [("T1", 0.12), ("T2", 0.2)])
def test_a_true_warp_of_one_patient_is_followed_smoothly(error, contrast, bound):
    warp = smooth_warp(GRID, 0, 8)
    assert error_mm(IDENTITY, warp, BRAIN) > 0.8 * VOXEL
    result = rankreg.register(scanned(head("T1"), warp), scanned(head(contrast), seed=1))
    assert error(result, warp) < bound
    assert result.measurements.motion == "smooth"


@pytest.mark.parametrize(("transform", "warp_mm", "bound_mm"), [("rigid", 0, 0.02), ("deformable", 8, 0.4)])
def test_swapping_the_scans_gives_the_inverse(tmp_path, transform, warp_mm, bound_mm):
    pair = scanned(head("T1"), smooth_warp(GRID, 0, warp_mm)), scanned(head("T2"), motion(8, 6), seed=1)
    there, back = (
        as_itk(rankreg.register(*each, transform=transform).transform, tmp_path) for each in (pair, pair[::-1])
    )
    assert error_mm(sitk.CompositeTransform([back, there]), IDENTITY, BRAIN) < bound_mm


def test_two_people_get_a_free_field_and_the_findings_can_be_overridden(tmp_path):
    files = write(scanned(head()), tmp_path / "a.nii"), write(person(), tmp_path / "b.nii")
    found = rankreg.register(*files).summary()
    assert (found["subjects"], found["contrast"], found["measurements"]["motion"]) == ("different", "same", "free")
    assert (
        main(["register", *files, "--subjects", "same", "--contrast", "different", "--out", str(tmp_path / "o")]) == 0
    )
    told = json.loads((tmp_path / "o/result.json").read_text())
    assert (told["subjects"], told["contrast"]) == ("same", "different")
    matrix = np.reshape(sitk.AffineTransform(sitk.ReadTransform(str(tmp_path / "o/linear.tfm"))).GetMatrix(), (3, 3))
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(3), atol=1e-6)
    still = scanned(head()), scanned(head(), seed=1)
    usual, freed = (rankreg.register(*still, subjects=each).summary()["jacobian"] for each in (None, "different"))
    assert freed["log_sd"] > 2 * usual["log_sd"]


@pytest.mark.parametrize(("change", "ratio"), [({"ventricles": 1.5}, 1.5), ({"has_tumour": True}, 1), ({}, 1)], ids=str)
def test_a_ventricle_that_has_grown_is_measured_and_nothing_else_is_taken_for_growth(change, ratio):
    scanner, head = _Scanner(3.0, np.random.default_rng(0)), Head(person=1)
    before, labels = scanner.head(head)
    after, _ = scanner.head(dataclasses.replace(head, turn_degrees=(-6, 3, 8), shift_mm=(3, 5, -4), **change))
    result = rankreg.register(before, after)
    volumes = result.log_jacobian.values.exp().numpy()
    assert volumes[labels.array == 1].mean() == pytest.approx(ratio, rel=0.13)
    assert volumes[labels.array == 4].mean() == pytest.approx(1, abs=0.01)
    assert result.measurements.focal_change == (ratio > 1)


def test_only_scans_that_agree_as_they_lie_are_spared_the_search():
    def is_searched(moved):
        stages = rankreg.register(scanned(head("T1")), scanned(head("T1"), moved, seed=1)).plan.as_dict()["stages"]
        return any(stage["stage"] == "initialization" for stage in stages)

    assert not is_searched(motion(0.2, 0.5))
    assert is_searched(motion(20, 10))


@pytest.mark.parametrize("zoom", [0.8, 1.25])
def test_an_affine_fit_finds_a_stripped_brain_of_another_size(error, zoom):
    resized = sitk.ScaleTransform(3, [zoom] * 3)
    resized.SetCenter(GRID.TransformContinuousIndexToPhysicalPoint([(side - 1) / 2 for side in GRID.GetSize()]))
    result = rankreg.register(stripped(scanned(head("T1"))), scanned(head("T1"), resized, seed=1), transform="affine")
    assert error(result, resized.GetInverse()) < 0.5
