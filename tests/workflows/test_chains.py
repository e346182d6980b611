"""Chains of transforms from any tool, against SimpleITK."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from support import array, command, error_mm, field_on, field_transform, grid_like, itk_phantom, smooth_warp, write

pytestmark = pytest.mark.usefixtures("here")
MOVING = itk_phantom(0, (20, 28, 28), 6.0)[0]
AFFINE = sitk.AffineTransform([1.05, 0.1, 0, -0.08, 0.95, 0, 0, 0.05, 1], (5, -3, 2), (4, 4, 4))


def random_grid(random, size):
    angles, centre, flips = random.normal(0, 0.3, 3), random.normal(0, 10, 3), random.choice([1, -1], 3)
    return grid_like(size, random.uniform(5, 8, 3), angles, centre, flips)


def random_step(random, kind):
    """Each field and spline lives on a grid of its own, which covers only part of the others."""
    if kind == "linear":
        return sitk.AffineTransform((np.eye(3) + random.normal(0, 0.08, (3, 3))).ravel(), random.normal(0, 10, 3))
    if kind == "composite":
        return sitk.CompositeTransform([random_step(random, each) for each in random.permutation(["linear", "field"])])
    grid = random_grid(random, (16, 14, 12))
    spline = smooth_warp(grid, random.integers(999), 4)
    return spline if kind == "spline" else sitk.DisplacementFieldTransform(field_on(grid, spline))


def saved(step, kind, name):
    if kind == "field":
        return write(step.GetDisplacementField(), f"{name}.nii.gz")
    path = name + {"linear": ".mat", "spline": ".tfm", "composite": ".h5"}[kind]
    sitk.WriteTransform(step, path)
    return path


@pytest.mark.parametrize("seed", range(24))
def test_a_random_chain_gives_itks_image(seed):
    random, steps, files = np.random.default_rng(seed), [], []
    for place, kind in enumerate(random.choice(["linear", "spline", "field", "composite"], random.integers(1, 5))):
        step = random_step(random, kind)
        inverted = kind == "linear" and random.random() < 0.5
        files.append("inverse:" * inverted + saved(step, kind, f"step{place}"))
        steps.append(step.GetInverse() if inverted else step)
    grid, truth = random_grid(random, (22, 20, 14)), sitk.CompositeTransform(steps[::-1])
    result = rankreg.apply(files[0], MOVING, then=files[1:], reference=grid).values.numpy()
    assert np.mean(abs(result - array(sitk.Resample(MOVING, grid, truth))) > 0.5) < 1e-3
    rankreg.compose(*files, reference=grid).save("whole.nii")
    assert error_mm(field_transform("whole.nii"), truth, grid + 1) < 0.01


@pytest.mark.parametrize("kind", ["spline", "field", "composite"])
@pytest.mark.parametrize("seed", range(3))
def test_an_inverted_step_is_undone_by_itk(kind, seed):
    random = np.random.default_rng(seed)
    step, grid = random_step(random, kind), grid_like((8, 8, 8), (2, 2, 2))
    sitk.WriteTransform(AFFINE, "first.mat")
    write(grid, "grid.nii")
    line = f"apply first.mat --then [{saved(step, kind, 'step')},1] --compose --reference grid.nii --out whole.nii"
    assert command(line) == 0
    assert error_mm(sitk.CompositeTransform([step, field_transform("whole.nii")]), AFFINE, grid + 1) < 0.01


def test_a_2d_spline_gives_itks_image():
    plane = MOVING[:, :, 10]
    sitk.WriteTransform(spline := smooth_warp(plane, 0, 6), "spline.tfm")
    result = rankreg.apply("spline.tfm", plane, reference=plane).values.numpy()[0]
    np.testing.assert_allclose(result, array(sitk.Resample(plane, spline)), atol=0.5)


def test_our_own_field_goes_on_beyond_its_grid():
    small, shift = grid_like((6, 6, 6), (6, 6, 6)), sitk.TranslationTransform(3, (24, 0, 0))
    sitk.WriteTransform(shift, "shift.tfm")
    rankreg.compose("shift.tfm", reference=small).save("field.nii.gz")
    result = rankreg.apply("field.nii.gz", MOVING, reference=MOVING).values
    np.testing.assert_allclose(result, array(sitk.Resample(MOVING, shift)), atol=0.1)
    write(field_on(small, shift), "field.nii.gz")  # with no mark, as version 0.3 wrote it
    Path("result.json").write_text("{}")
    np.testing.assert_allclose(rankreg.apply("field.nii.gz", MOVING, reference=MOVING).values, result, atol=0.1)


@pytest.mark.parametrize("flips", [(1, 1, 1), (-1, 1, 1)])
@pytest.mark.parametrize("tool", ["greedy", "niftyreg", "fsl"])
def test_a_named_matrix_means_what_its_tool_means(tool, flips):
    grid = grid_like((24, 20, 14), (6, 7, 8), (0.1, 0, 0.3), flips=flips)
    images = [nibabel.load(write(image, name)) for image, name in ((grid, "fixed.nii"), (MOVING, "moving.nii"))]
    lps, matrix = np.diag([-1, -1, 1, 1]), np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.reshape(AFFINE.GetMatrix(), (3, 3)), AFFINE.TransformPoint((0, 0, 0))
    matrix = lps @ matrix @ lps
    if tool == "fsl":  # from the moving image's scaled voxels to the fixed one's, x running backwards if right-handed
        fixed_mm, moving_mm = (np.diag([*image.header.get_zooms(), 1]) for image in images)
        for scaled, image in zip((fixed_mm, moving_mm), images, strict=True):
            if np.linalg.det(image.affine) > 0:
                scaled[0] = [-scaled[0, 0], 0, 0, scaled[0, 0] * (image.shape[0] - 1)]
        matrix = fixed_mm @ np.linalg.inv(matrix @ images[0].affine) @ images[1].affine @ np.linalg.inv(moving_mm)
    np.savetxt("matrix.mat", matrix)
    assert command(f"apply {tool}:matrix.mat moving.nii --reference fixed.nii --out there.nii") == 0
    np.testing.assert_allclose(array("there.nii"), array(sitk.Resample(MOVING, grid, AFFINE)), atol=0.5)
    assert command(f"apply {tool}:matrix.mat there.nii --inverse --reference moving.nii --out back.nii") == 0
    truth = sitk.Resample(sitk.ReadImage("there.nii"), MOVING, AFFINE.GetInverse())
    np.testing.assert_allclose(array("back.nii"), array(truth), atol=0.5)
    assert command(f"apply {tool}:matrix.mat --compose --reference fixed.nii --scan moving.nii --out itk.tfm") == 0
    assert error_mm(sitk.ReadTransform("itk.tfm"), AFFINE, grid + 1) < 1e-3


def test_a_bare_matrix_is_never_guessed():
    Path("matrix.mat").write_text("1 0 0 5\n0 1 0 0\n0 0 1 0\n0 0 0 1\n")
    with pytest.raises(rankreg.InputError, match="fsl:matrix.mat"):
        rankreg.apply("matrix.mat", MOVING, reference=MOVING)
