"""The linear part, the log Jacobian and the mid-space, against closed forms."""

import numpy as np
import pytest
import SimpleITK as sitk
from heads import GREY, GRID, VOXEL, WHITE, head, motion, person, region, scanned
from rankreg.cli import main
from rankreg.registration.decomposition import fitted_matrix
from support import array, error_mm, field_transform, offsets, smooth_warp, write

BRAIN = region(GREY, WHITE)


def register(folder, fixed, moving, *options):
    files = write(fixed, folder / "fixed.nii"), write(moving, folder / "moving.nii")
    assert main(["register", *files, "--out", str(folder), *options]) == 0


def test_a_growth_of_one_patient_is_deformation_and_the_linear_part_is_rigid(tmp_path):
    moved, growth = motion(7, 6), sitk.ScaleTransform(3, [1.03] * 3)
    register(tmp_path, scanned(head(), sitk.CompositeTransform([moved, growth])), scanned(head(), seed=1))
    assert error_mm(sitk.ReadTransform(str(tmp_path / "linear.tfm")), moved, BRAIN) < 0.2 * VOXEL
    inside = array(tmp_path / "log_jacobian.nii.gz")[array(BRAIN) > 0]
    assert inside.mean() == pytest.approx(3 * np.log(1.03), abs=0.01)


def test_the_log_jacobian_is_that_of_the_field_less_the_linear_part(tmp_path):
    register(tmp_path, scanned(head()), person(), "--subjects", "different")
    field = sitk.ReadImage(str(tmp_path / "field.nii.gz"), sitk.sitkVectorFloat64)
    whole = np.log(array(sitk.DisplacementFieldJacobianDeterminant(field)))
    linear = np.linalg.det(np.reshape(sitk.ReadTransform(str(tmp_path / "linear.tfm")).GetParameters()[:9], (3, 3)))
    inside, found = array(BRAIN) > 0, array(tmp_path / "log_jacobian.nii.gz")
    assert linear < 0.9
    assert abs((found - whole + np.log(linear))[inside].mean()) < 0.03
    assert np.corrcoef(found[inside], whole[inside])[0, 1] > 0.9


def test_a_rigid_run_has_no_log_jacobian(tmp_path):
    register(tmp_path, scanned(head()), scanned(head(), motion(5, 5)), "--transform", "rigid")
    assert not (tmp_path / "log_jacobian.nii.gz").exists()


@pytest.mark.parametrize("warp_mm", [0, 8])
def test_both_scans_meet_halfway(tmp_path, warp_mm):
    truth = sitk.CompositeTransform([motion(10, 9), smooth_warp(GRID, 0, warp_mm)])
    register(tmp_path, scanned(head(), truth), scanned(head(), seed=1), "--halfway")
    first, second = (array(tmp_path / f"halfway_{role}.nii.gz") for role in ("fixed", "moving"))
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.99
    to_fixed, to_moving = (field_transform(tmp_path / f"halfway_{role}_field.nii.gz") for role in ("fixed", "moving"))
    inside = array(BRAIN) > 0
    back, on = (offsets(each, GRID)[inside] for each in (to_fixed, to_moving))
    assert np.linalg.norm(back + on, axis=1).mean() < 0.1 * np.linalg.norm(on - back, axis=1).mean()


@pytest.mark.parametrize("seed", range(5))
def test_a_fit_to_points_recovers_their_map(seed):
    random = np.random.default_rng(seed)
    points, turn = random.normal(size=(9, 3)), np.reshape(motion(170, 0, seed).GetMatrix(), (3, 3))
    for linear, rigid in ((turn, True), (turn @ np.diag(random.uniform(0.5, 2, 3)), False)):
        matrix = fitted_matrix(points, points @ linear.T + [1, 2, 3], rigid)
        np.testing.assert_allclose(matrix[:3], np.c_[linear, [1, 2, 3]], atol=1e-6)
    np.testing.assert_allclose(
        fitted_matrix(points[:1], points[:1] + 5, True)[:3], np.c_[np.eye(3), [5] * 3], atol=1e-9
    )
