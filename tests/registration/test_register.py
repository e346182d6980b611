"""`rankreg.register` on phantoms whose true map is known, measured through SimpleITK."""

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from rankreg.ops.dispatch import torch_forms
from support import (
    array,
    as_itk,
    error_mm,
    grid_like,
    itk_dice,
    itk_phantom,
    moved,
    offsets,
    smooth_warp,
    with_values,
    write,
)

VOXEL = 4.0
MOVING, MOVING_LABELS = itk_phantom(0)
WARP = smooth_warp(MOVING, 0, 12)
FIXED = sitk.Resample(MOVING, WARP, useNearestNeighborExtrapolator=True)
ORGANS = sitk.Resample(MOVING_LABELS, WARP, sitk.sitkNearestNeighbor)
IDENTITY = sitk.Transform(3, sitk.sitkIdentity)


@pytest.fixture
def error(tmp_path):
    """The mean error of a registration within the organs, in voxels."""

    def measure(fixed=FIXED, moving=MOVING, truth=WARP, within=ORGANS, **options):
        return error_mm(as_itk(rankreg.register(fixed, moving, **options).transform, tmp_path), truth, within) / VOXEL

    return measure


def other_contrast(image):
    return with_values(image, np.interp(array(image), [0, 300, 650, 1000], [400, 1000, 0, 300]))


def test_the_known_warp_is_large():
    assert error_mm(IDENTITY, WARP, ORGANS) > 1.2 * VOXEL


@pytest.mark.parametrize(("preset", "bound"), [("fast", 0.43), ("default", 0.38), ("accurate", 0.4), ("smooth", 0.26)])
def test_a_known_warp_is_recovered(error, preset, bound):
    assert error(preset=preset) < bound


@pytest.mark.parametrize("metric", ["correlation", "mind", "mi", "mse", "low_rank"])
def test_each_metric_alone_recovers_it(error, metric):
    assert error(metric=metric) < 0.65


def test_an_image_with_itself_is_the_identity(error):
    assert error(MOVING, MOVING, IDENTITY, MOVING + 1) < 0.1


def test_the_contrast_is_found_without_a_hint(error):
    assert rankreg.register(FIXED, MOVING).plan.same_contrast
    assert not rankreg.register(FIXED, other_contrast(MOVING)).plan.same_contrast
    assert error(moving=other_contrast(MOVING)) < 0.7


@pytest.mark.parametrize("seed", range(6))
def test_far_apart_and_rotated(error, seed):
    axis, direction = np.random.default_rng(seed).normal(size=(2, 3))
    moving, motion = moved(MOVING, 300 * direction / np.linalg.norm(direction), axis, 30)
    moving = sitk.Resample(moving, grid_like((48, 48, 44), (4, 4, 4), centre=motion.GetTranslation()))
    moving = other_contrast(moving) if seed % 2 else moving
    assert error(moving=moving, truth=sitk.CompositeTransform([motion, WARP])) < (1 if seed % 2 else 0.7)


@pytest.mark.parametrize("shift", [(0, 0, 0), (200, -90, 40)])
def test_one_image_covers_part_of_the_other(error, shift):
    part = np.s_[2:26, 12:38, 4:24]
    moving, motion = moved(MOVING, shift)
    truth = sitk.CompositeTransform([motion, WARP])
    assert error(FIXED[part], moving, truth, ORGANS[part]) < 0.6
    inner = with_values(ORGANS, array(sitk.Resample(MOVING_LABELS[part], ORGANS, WARP, sitk.sitkNearestNeighbor)))
    assert error(FIXED, moving[part], truth, inner) < 0.6


def test_storage_order_changes_nothing(tmp_path):
    first = as_itk(rankreg.register(FIXED, MOVING).transform, tmp_path)
    second = as_itk(
        rankreg.register(sitk.DICOMOrient(FIXED, "SRA"), sitk.DICOMOrient(MOVING, "PIL")).transform, tmp_path
    )
    assert error_mm(first, second, ORGANS) < 0.001 * VOXEL


@pytest.mark.parametrize("scale", [0.005, 30])
def test_no_default_is_a_length(error, tmp_path, scale):
    def scaled(image):
        image = sitk.Image(image)
        image.SetSpacing(np.multiply(image.GetSpacing(), scale).tolist())
        image.SetOrigin(np.multiply(image.GetOrigin(), scale).tolist())
        return image

    results = rankreg.register(FIXED, MOVING), rankreg.register(scaled(FIXED), scaled(MOVING))
    plain, other = (result.transform.displacement_mm() for result in results)
    assert (other / scale - plain).abs().mean() < 0.02 * VOXEL


def damaged(kind):
    values = array(MOVING)
    z, y, x = np.indices(values.shape)
    if kind == "padded_ct":
        values = np.where((y - 19.5) ** 2 + (x - 19.5) ** 2 > 22**2, -3024, values * 1.5 - 1000)
    elif kind == "bias":
        values = values * 4 ** (x / 39)
    elif kind == "hot_voxels":
        values.flat[::997] = 50_000
    elif kind == "holes":
        values.flat[::97], values[10:13, 18:22, 18:22] = np.nan, np.inf
    elif kind == "noise":
        values = values + np.random.default_rng(0).normal(0, 100, values.shape)
    return with_values(MOVING, values * {"tiny": 1e-9, "huge": 1e3}.get(kind, 1))


@pytest.mark.parametrize("kind", ["padded_ct", "bias", "hot_voxels", "holes", "noise", "tiny", "huge"])
def test_awkward_intensities_are_registered(error, kind):
    assert error(moving=damaged(kind)) < 0.5


def test_missing_voxels_are_counted_and_do_not_spread():
    result = rankreg.register(FIXED, damaged("holes"))
    assert result.summary()["missing_voxels"] == {"fixed": 0, "moving": np.sum(~np.isfinite(array(damaged("holes"))))}
    assert (~result.warped.values.isfinite()).sum() < 2 * result.summary()["missing_voxels"]["moving"]


@pytest.mark.parametrize(("size", "spacing"), [((17, 23, 9), (9, 7, 11)), ((60, 60, 6), (2.5, 2.5, 14))])
def test_odd_sizes_and_thick_slices(error, size, spacing):
    grid = grid_like(size, spacing)
    assert (
        error(sitk.Resample(FIXED, grid), within=sitk.Resample(ORGANS, grid, IDENTITY, sitk.sitkNearestNeighbor)) < 0.8
    )


@pytest.mark.parametrize(
    "plane", [np.s_[:, :, 14], np.s_[:, :, 14:15], np.s_[:, 24:25, :]], ids=["2d", "axial", "coronal"]
)
def test_single_slices(tmp_path, plane):
    (fixed, truth), (moving, labels) = ([image[plane] for image in itk_phantom(seed)] for seed in (0, 1))
    result = rankreg.register(write(fixed, tmp_path / "fixed.nii"), write(moving, tmp_path / "moving.nii"))
    transform = as_itk(result.transform, tmp_path)
    assert transform.GetDimension() == fixed.GetDimension()
    assert itk_dice(transform, truth, labels) > 0.8
    np.testing.assert_allclose(
        result.warped.values.squeeze(), array(sitk.Resample(moving, fixed, transform)).squeeze(), atol=0.5
    )


@pytest.mark.parametrize("kind", ["rigid", "affine"])
def test_linear_transforms_are_recovered(tmp_path, kind):
    truth = sitk.AffineTransform(sitk.Euler3DTransform((0, 0, 0), 0.1, -0.15, 0.3).GetMatrix(), (9, -6, 4))
    if kind == "affine":
        truth.Scale([0.9, 1.1, 1.05])
        truth.Shear(0, 1, 0.08)
    transform = rankreg.register(sitk.Resample(MOVING, truth), MOVING, transform=kind).transform
    assert error_mm(as_itk(transform, tmp_path), truth, MOVING_LABELS) < 0.1 * VOXEL
    assert np.allclose(transform.matrix[:3, :3] @ transform.matrix[:3, :3].T, np.eye(3), atol=1e-6) == (kind == "rigid")


def test_a_start_can_be_given(error, tmp_path):
    moving, motion = moved(MOVING, (40, 0, 0), (0, 0, 1), 170)
    moving = sitk.Resample(moving, grid_like((44, 44, 28), (4, 4, 4), centre=(40, 0, 0)))
    truth = sitk.CompositeTransform([motion, WARP])
    sitk.WriteTransform(motion, str(tmp_path / "start.tfm"))
    assert error(moving=moving, truth=truth, initial="identity") > 3
    assert error(moving=moving, truth=truth, initial=tmp_path / "start.tfm") < 0.5
    assert (
        error(moving=moving, truth=truth, initial=(tmp_path / "saved_field.nii").rename(tmp_path / "start.nii")) < 0.5
    )


@pytest.mark.parametrize("role", ["fixed", "moving"])
def test_a_mask_keeps_a_decoy_out(error, role):
    values = array(MOVING)
    wanted = np.indices(values.shape)[2] < 13
    decoy = with_values(MOVING, np.where(wanted, values, np.roll(values, 3, 1)))
    mask = with_values(MOVING, wanted.astype(np.uint8))
    pair = (decoy, MOVING) if role == "fixed" else (MOVING, decoy)
    assert error(*pair, IDENTITY, MOVING_LABELS, transform="rigid") > 1
    assert error(*pair, IDENTITY, MOVING_LABELS, transform="rigid", **{f"{role}_mask": mask}) < 0.3
    assert error(*pair, IDENTITY, MOVING_LABELS * mask, **{f"{role}_mask": mask}) < 0.3


def test_a_second_channel_adds_what_the_first_lacks(error):
    fixed, moving = ([sitk.Clamp(image, lowerBound=0, upperBound=60), image] for image in (FIXED, MOVING))
    assert error(fixed, moving) < min(0.5, 0.7 * error(fixed[0], moving[0]))


def test_the_same_call_twice_and_its_own_plan_give_the_same_field():
    first = rankreg.register(FIXED, MOVING)
    for again in (rankreg.register(FIXED, MOVING), rankreg.register(FIXED, MOVING, plan=first.plan.as_dict())):
        assert again.transform.field.equal(first.transform.field)


def test_the_torch_forms_give_the_kernels_result(tmp_path):
    fused = as_itk(rankreg.register(FIXED, MOVING).transform, tmp_path)
    with torch_forms():
        plain = as_itk(rankreg.register(FIXED, MOVING).transform, tmp_path)
    assert error_mm(fused, plain, ORGANS) < 0.02 * VOXEL


def test_a_good_field_as_the_start_is_kept(error, tmp_path):
    field = sitk.GetImageFromArray(offsets(WARP, FIXED), isVector=True)
    field.CopyInformation(FIXED)
    assert error(initial=write(field, tmp_path / "true.nii")) < 0.5 * error()


def test_a_channel_that_covers_a_slab_makes_no_false_edge(error):
    assert error([FIXED, FIXED[:, :, :20]], [MOVING, MOVING], within=ORGANS[:, :, :18]) < 0.45


@pytest.mark.parametrize("as_transform", [False, True])
def test_a_start_that_flattens_space_is_refused(as_transform):
    flat, grid = np.diag([1.0, 1, 0, 1]), rankreg.Image.read(FIXED).grid
    with pytest.raises(rankreg.InputError, match="cannot be inverted"):
        rankreg.register(FIXED, MOVING, initial=rankreg.Transform.linear(grid, grid, flat) if as_transform else flat)


def test_two_binary_masks_are_registered(tmp_path):
    fixed, moving = (itk_phantom(seed)[1] == 1 for seed in (0, 3))
    assert itk_dice(sitk.Transform(), fixed, moving) < 0.8
    assert itk_dice(as_itk(rankreg.register(fixed, moving).transform, tmp_path), fixed, moving) > 0.9
