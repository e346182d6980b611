"""A user's own terms, labels and landmarks."""

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from rankreg.cli import main
from support import array, as_itk, error_mm, field_transform, itk_dice, itk_phantom, smooth_warp, with_values, write

MOVING, MOVING_LABELS = itk_phantom(0)
WARP = smooth_warp(MOVING, 0, 12)
FIXED = sitk.Resample(MOVING, WARP, useNearestNeighborExtrapolator=True)
ORGANS = sitk.Resample(MOVING_LABELS, WARP, sitk.sitkNearestNeighbor)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
def test_an_own_similarity_of_any_scale_is_followed(tmp_path, scale):
    result = rankreg.register(FIXED, MOVING, metric=lambda warped, fixed: scale * (warped - fixed).abs().mean())
    assert error_mm(as_itk(result.transform, tmp_path), WARP, ORGANS) < 0.65 * 4


def test_an_own_similarity_decides_the_result_and_its_plan_needs_it_again(tmp_path):
    def two_voxels_along(warped, fixed):
        return (warped[..., 2:] - fixed[..., :-2]).square().mean()

    result = rankreg.register(MOVING, MOVING, transform="rigid", metric=two_voxels_along)
    np.testing.assert_allclose(result.transform.matrix[:3, 3], [-8, 0, 0], atol=0.4)
    again = rankreg.register(MOVING, MOVING, plan=result.plan.as_dict(), metric=two_voxels_along)
    np.testing.assert_array_equal(again.transform.matrix, result.transform.matrix)
    with pytest.raises(rankreg.InputError, match="pass that function again"):
        rankreg.register(MOVING, MOVING, plan=result.plan.as_dict())


def test_an_own_regulariser_holds_the_field():
    def along_z(**options):
        transform = rankreg.register(FIXED, MOVING, initial="identity", subjects="different", **options).transform
        return transform.field[0, 0].abs().mean()

    assert along_z(regulariser=lambda field_mm: 10 * field_mm[:, 0].square().mean()) < 0.25 * along_z()


@pytest.mark.parametrize("option", ["metric", "regulariser"])
def test_a_term_with_no_gradient_is_refused(option):
    with pytest.raises(rankreg.InputError, match="differentiable"):
        rankreg.register(FIXED, MOVING, **{option: lambda *_: 1.0})


def test_labels_guide_what_the_images_do_not_show(tmp_path):
    """Only the body's outline is left in the images."""
    fixed, moving = (sitk.Clamp(image, lowerBound=0, upperBound=60) for image in (FIXED, MOVING))
    files = [write(each, tmp_path / f"{n}.nii") for n, each in enumerate((fixed, moving, ORGANS, MOVING_LABELS))]
    assert main(["register", *files[:2], "--guide-labels", *files[2:], "--out", str(tmp_path / "out")]) == 0
    guided = itk_dice(field_transform(tmp_path / "out/field.nii.gz"), ORGANS, MOVING_LABELS)
    assert guided > max(
        0.88, itk_dice(as_itk(rankreg.register(*files[:2]).transform, tmp_path), ORGANS, MOVING_LABELS) + 0.03
    )


def test_landmarks_are_drawn_together_against_the_images(tmp_path):
    points = np.array([[30.0, 20, 0], [-30, 20, 10], [0, -35, -10], [0, 0, 25], [10, 40, -20]])
    targets = points + np.array([[6.0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]])
    for name, each in (("fixed", points), ("moving", targets)):
        np.savetxt(tmp_path / f"{name}.csv", each, delimiter=",", header="x,y,z", comments="")
    image, lists = (
        write(MOVING, tmp_path / "image.nii"),
        [str(tmp_path / f"{name}.csv") for name in ("fixed", "moving")],
    )
    assert (
        main(
            [
                "register",
                image,
                image,
                "--guide-landmarks",
                *lists,
                "--coordinates",
                "LPS",
                "--out",
                str(tmp_path / "o"),
            ]
        )
        == 0
    )
    found = [field_transform(tmp_path / "o/field.nii.gz").TransformPoint(point) for point in points]
    assert np.linalg.norm(found - targets, axis=1).max() < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guide_landmarks": ([[0, 0, 0]], [[0, 0, 0], [1, 1, 1]])}, "1 landmarks and the moving one 2"),
        ({"guide_landmarks": ([[0, 0, 900]], [[0, 0, 0]])}, "point 1 lies outside"),
        ({"guide_labels": (ORGANS, with_values(ORGANS, (array(ORGANS) > 0) * np.uint8(9)))}, "no label in common"),
        ({"coordinates": "LPS"}, "there are none"),
        ({"transform": "rigid", "regulariser": sum}, "no field"),
        ({"subjects": "sane"}, "did you mean 'same'"),
    ],
)
def test_guides_that_cannot_work_are_refused(options, message):
    with pytest.raises(rankreg.InputError, match=message):
        rankreg.register(FIXED, MOVING, **options)
