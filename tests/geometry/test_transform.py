import dataclasses

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from rankreg import Image, LabelMap, Transform
from rankreg.geometry import inversion
from rankreg.geometry.intensity import useful_range
from rankreg.geometry.joining import read_transform
from rankreg.metrics.jacobian import jacobian_determinant
from rankreg.preprocessing.noise import noise_sigma
from rankreg.registration.stages.unfolding import unfolded
from support import (
    array,
    as_itk,
    error_mm,
    grid_like,
    itk_phantom,
    offsets,
    smooth_warp,
    voxel_centres,
    with_values,
    write,
)

LPS = np.array([-1, -1, 1])
FIXED = grid_like((30, 26, 14), (3, 3.5, 6), (0.2, -0.1, 0.4), flips=(1, -1, 1))


@pytest.fixture(params=range(3))
def known(request, tmp_path):
    """A turn, a shift and a smooth warp: as ITK holds them, and as read from ITK's field."""
    turn = sitk.Euler3DTransform((0, 0, 0), 0.1, 0.5 * request.param, -0.2, (6, -4, 3))
    truth = sitk.CompositeTransform([turn, smooth_warp(FIXED, request.param, 5)])
    field = sitk.GetImageFromArray(offsets(truth, FIXED), isVector=True)
    field.CopyInformation(FIXED)
    grids = Image.read(FIXED).grid, Image.read(itk_phantom()[0]).grid
    return truth, dataclasses.replace(read_transform(write(field, tmp_path / "itk.nii")), moving=grids[1])


def test_a_field_comes_back_as_it_was_read(known, tmp_path):
    truth, transform = known
    assert error_mm(as_itk(transform, tmp_path), truth, FIXED + 1) < 1e-3


def test_images_and_labels_are_warped_as_itk_warps_them(known):
    (truth, transform), (image, labels) = known, itk_phantom()
    np.testing.assert_allclose(
        transform.warp(Image.read(image)).values, array(sitk.Resample(image, FIXED, truth)), atol=0.2
    )
    expected = array(sitk.Resample(labels, FIXED, truth, sitk.sitkNearestNeighbor))
    assert np.mean(transform.warp(LabelMap.read(labels)).array != expected) < 1e-3


def test_points_go_where_itk_takes_them_and_back(known):
    truth, transform = known
    points = [FIXED.TransformIndexToPhysicalPoint(index) for index in ((3, 4, 5), (20, 9, 2), (29, 25, 13))]
    there = transform(points * LPS)
    np.testing.assert_allclose(there * LPS, [truth.TransformPoint(point) for point in points], atol=1e-3)
    np.testing.assert_allclose(transform.inverse()(there) * LPS, points, atol=0.02)


def test_points_come_back_through_a_field_that_nearly_folds():
    grid = Image.read(grid_like((20, 20, 20), (1, 1, 1))).grid
    field = 2 * torch.randn(1, 3, *grid.shape, generator=torch.Generator().manual_seed(0))
    transform = unfolded(Transform(grid, grid, np.eye(4), field, grid))
    points = np.random.default_rng(0).uniform(-12, 12, (2000, 3))
    np.testing.assert_allclose(transform.inverse()(transform(points)), points, atol=0.02)


def test_a_large_field_is_inverted_from_coarse_to_fine(known, monkeypatch):
    truth, transform = known
    monkeypatch.setattr(inversion, "_MOST_NODES", 2000)
    inverse = dataclasses.replace(transform.inverse(), inverse_of=None)  # its own field, as images are read through
    points = voxel_centres(FIXED).reshape(-1, 3)
    there = points + offsets(truth, FIXED).reshape(-1, 3)
    assert np.linalg.norm(inverse(there * LPS) * LPS - points, axis=1).mean() < 0.1  # voxels are 3 to 6 mm


def test_a_linear_transform_is_saved_for_itk(tmp_path):
    truth = sitk.AffineTransform([1.1, 0.2, 0, 0, 0.9, 0.1, -0.1, 0, 1], (4, 5, 6), (10, 0, -7))
    sitk.WriteTransform(truth, str(tmp_path / "in.mat"))
    grid = Image.read(FIXED).grid
    read_transform(tmp_path / "in.mat", grid=grid).inverse().save(tmp_path / "out.tfm")
    assert error_mm(sitk.ReadTransform(str(tmp_path / "out.tfm")), truth.GetInverse(), FIXED + 1) < 1e-6


def test_a_scaling_on_a_rotated_grid_has_its_jacobian():
    grid = Image.read(FIXED).grid
    field = 0.1 * torch.from_numpy(np.indices(grid.shape, np.float32))[None]
    for transform in (
        Transform(grid, grid, np.eye(4), field, grid),
        Transform.linear(grid, grid, np.diag([1.1, 1.1, 1.1, 1])),
    ):
        np.testing.assert_allclose(jacobian_determinant(transform), 1.331, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_any_field_is_unfolded(seed, tmp_path):
    grid = Image.read(grid_like((20, 20, 20), (1, 1, 1))).grid
    field = 2 * torch.randn(1, 3, *grid.shape, generator=torch.Generator().manual_seed(seed))
    folded = Transform(grid, grid, np.eye(4), field, grid)
    for transform, folds in ((folded, True), (unfolded(folded), False)):
        jacobian = sitk.DisplacementFieldJacobianDeterminant(as_itk(transform, tmp_path).GetDisplacementField())
        assert (array(jacobian).min() <= 0) == folds


def test_the_outside_of_a_ct_is_air_not_water():
    image = itk_phantom()[0]
    values = array(image) - 1000
    values[:, :3] = -3024
    ct = Image.read(with_values(image, values))
    far = np.eye(4)
    far[0, 3] = 1000
    assert useful_range(ct.values)[0] == pytest.approx(-1000, abs=2)
    np.testing.assert_allclose(Transform.linear(ct.grid, ct.grid, far).warp(ct).values, -1000, atol=2)


def test_a_small_object_on_a_flat_background_has_a_range():
    values = torch.zeros(100, 100, 100)
    values[50:53, 50:53, 50:53] = 7
    assert useful_range(values) == (0, 7)


def test_noise_is_measured():
    image = Image.read(itk_phantom()[0]).values / 1000
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    assert noise_sigma(image + 0.2 * noise) == pytest.approx(0.2, rel=0.08)


def test_air_about_a_limb_is_not_taken_for_padding():
    values = torch.full((20, 20, 20), -1024.0)
    values[5:15, 5:15] = torch.linspace(-120, 900, 20)
    assert useful_range(values)[0] == -1024
