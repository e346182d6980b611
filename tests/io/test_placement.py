"""Where NIfTI files lie, against ITK; and grids that are not rectangular, against a closed form."""

import nibabel
import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from rankreg import Image, LabelMap
from scipy.spatial.transform import Rotation
from support import command, itk_phantom, write

pytestmark = pytest.mark.usefixtures("here")
LPS = np.array([-1, -1, 1])


def random_header(random):
    spacing = random.uniform(0.3, 4, 3)

    def form():
        turn = Rotation.from_quat(random.normal(size=4)).as_matrix()
        return nibabel.affines.from_matvec(turn * spacing * random.choice([1, -1], 3), random.normal(0, 50, 3))

    qform = form()
    sform = form() if random.random() < 0.5 else qform.copy()
    codes = random.integers(0, 5, 2).tolist()
    skew = random.choice([0, 0, 3e-4, 8e-4]) if codes[0] else 0  # with no qform, ITK opens no skewed file
    sform[:3, 1] += skew * sform[:3, 0] * spacing[1] / spacing[0]
    sform[:3, :3] *= random.uniform(0.5, 2, 3) if random.random() < 0.2 else 1
    header = nibabel.Nifti1Header()
    header.set_data_shape((4, 5, 6))
    header.set_qform(qform, codes[0])
    header.set_sform(sform, codes[1])
    header.set_xyzt_units(random.choice(["mm", "meter", "micron", "unknown"]))
    header["pixdim"][1:4] *= random.choice([1, -1], 3, p=[0.85, 0.15])
    header["vox_offset"] = 352
    return header


def test_random_headers_are_placed_as_itk_places_them_and_are_repeated(here):
    for seed in range(300):
        header = random_header(np.random.default_rng(seed))
        (here / "in.nii").write_bytes(header.binaryblock + bytes(4) + np.arange(120, dtype="f4").tobytes())
        image = Image.read("in.nii")
        image.save("out.nii")
        for name in ("in.nii", "out.nii"):
            itk = sitk.ReadImage(name)
            for index in np.diag([100.0] * 4)[:, :3]:
                error = image.grid.points_at(index[::-1]) * LPS - itk.TransformContinuousIndexToPhysicalPoint(index)
                assert abs(error).max() < 0.01 * image.grid.spacing_mm.min(), (seed, name)
        np.testing.assert_array_equal(nibabel.load("out.nii").affine, nibabel.load("in.nii").affine)


@pytest.mark.parametrize(("offset", "codes"), [(12, (1, 4)), (0, (1, 4)), (12, (2, 1))])
def test_every_output_carries_both_forms_of_the_fixed_image(here, offset, codes):
    (fixed, _), (moving, labels) = (itk_phantom(seed, (12, 16, 16), 9.0) for seed in (0, 1))
    scan = nibabel.load(write(fixed, "plain.nii"))
    qform, sform = scan.affine.copy(), nibabel.affines.from_matvec(np.eye(3), (0, offset, 0)) @ scan.affine
    scan.set_qform(qform, codes[0])
    scan.set_sform(sform, codes[1])
    scan.to_filename("fixed.nii")
    rankreg.register(scan, moving).save("api", labels)
    assert command(f"register fixed.nii {write(moving, 'moving.nii')} --out cli") == 0
    assert command("apply cli/field.nii.gz moving.nii --out cli/applied.nii.gz") == 0
    for name in ("api/warped", "api/warped_labels", "api/field", "cli/warped", "cli/applied"):
        header = nibabel.load(f"{name}.nii.gz").header
        assert (header["qform_code"], header["sform_code"]) == codes
        np.testing.assert_allclose([header.get_qform(), header.get_sform()], [qform, sform], atol=1e-4)


def ramp(points):
    return points @ [3, -2, 5] + 900


@pytest.mark.parametrize("shear", [(0, 2, 0.8), (1, 2, -0.9), (0, 1, 0.3)])
@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_a_sheared_grid_is_resampled_to_a_true_one(shear, suffix):
    affine = nibabel.affines.from_matvec(np.diag([1, 1.5, 3.0]), (4, -7, 9))
    affine[shear[:2]] = shear[2]
    values = ramp(nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((14, 12, 9)), 0, -1)))
    source = nibabel.Nifti1Image(values.astype(np.float32), affine)
    if suffix == ".nrrd":
        itk, spacing = sitk.GetImageFromArray(values.T), np.linalg.norm(affine[:3, :3], axis=0)
        itk.SetSpacing(spacing)
        itk.SetOrigin(affine[:3, 3] * LPS)
        itk.SetDirection((LPS[:, None] * affine[:3, :3] / spacing).ravel())
        source = write(itk, "sheared.nrrd")
    image = Image.read(source)
    points = image.grid.points_at(np.moveaxis(np.indices(image.grid.shape), 0, -1))
    indices = nibabel.affines.apply_affine(np.linalg.inv(affine), points)
    inside = ((indices >= 0) & (indices <= [13, 11, 8])).all(-1)
    np.testing.assert_allclose(image.grid.direction.T @ image.grid.direction, np.eye(3), atol=1e-9)
    np.testing.assert_allclose(image.values.numpy()[inside], ramp(points)[inside], atol=0.01)
    assert inside.sum() > 0.8 * values.size
    assert "resampled" in image.notes[-1]
    labels = LabelMap.read(nibabel.Nifti1Image(np.where(values > values.mean(), 41, 17).astype(np.uint8), affine))
    assert labels.grid.matches(image.grid)
    assert np.unique(labels.array).tolist() == [0, 17, 41]


def test_freesurfer_volumes_lie_where_nibabel_puts_them():
    affine = np.array([[-1, 0, 0, 9], [0, 0, 2, -7], [0, -1.5, 0, 3], [0, 0, 0, 1]])
    values = np.random.default_rng(0).integers(0, 999, (5, 6, 7)).astype(np.int32)
    nibabel.MGHImage(values, affine).to_filename("aseg.mgz")
    image = Image.read("aseg.mgz")
    np.testing.assert_array_equal(image.values, values.T)
    np.testing.assert_allclose(image.grid.points_at(np.array([3, 2, 1])), (affine @ [1, 2, 3, 1])[:3], atol=1e-5)
