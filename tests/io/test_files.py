import itertools
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from rankreg import Image, InputError, LabelMap
from rankreg.io.files import read_field
from support import SHARED, array, grid_like, needs_shared, with_values, write

VALUES = np.random.default_rng(0).random((5, 6, 7), np.float32)


def assert_placed_like(image, itk):
    ndim = itk.GetDimension()
    for index in ([0, 0, 0], [4, 2, 3 * (ndim == 3)]):
        ras = (image.grid.affine @ [*index[::-1], 1])[:ndim]
        np.testing.assert_allclose(
            ras * [-1, -1, 1][:ndim], itk.TransformIndexToPhysicalPoint(index[:ndim]), 1e-5, 1e-3
        )
    np.testing.assert_allclose(image.values.numpy().reshape(array(itk).shape), array(itk), rtol=1e-6)


def oblique():
    return with_values(grid_like((7, 6, 5), (1, 2, 3.5), (0.2, -0.3, 0.5), (10, 20, -30), (1, -1, 1)), VALUES)


def affine(angle, spacing, origin):
    turn = nibabel.eulerangles.euler2mat(angle, angle / 2, 0)
    return nibabel.affines.from_matvec(turn * spacing, origin)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_each_format_is_read_and_written_as_itk_does(tmp_path, suffix):
    image = Image.read(write(oblique(), tmp_path / f"in{suffix}"))
    assert_placed_like(image, oblique())
    image.save(tmp_path / f"é #1_2{suffix}")
    assert_placed_like(image, sitk.ReadImage(str(tmp_path / f"é #1_2{suffix}")))


@pytest.mark.parametrize(("qform", "sform"), list(itertools.product([0, 1, 2], [0, 1, 2, 4])))
@pytest.mark.parametrize("units", ["mm", "meter", "micron"])
def test_conflicting_headers_are_placed_as_itk_places_them(tmp_path, qform, sform, units):
    scan = nibabel.Nifti1Image(VALUES.T, None)
    scan.header.set_qform(affine(0.3, (1, 2, 3), (5, 6, 7)), qform)
    scan.header.set_sform(affine(-0.2, (1, 2, 3), (-9, 0, 4)), sform)
    scan.header.set_xyzt_units(units)
    scan.to_filename(tmp_path / "scan.nii")
    image = Image.read(tmp_path / "scan.nii")
    assert_placed_like(image, sitk.ReadImage(str(tmp_path / "scan.nii")))
    assert any("disagree" in note for note in image.notes) == bool(qform and sform)


def test_pixdim_wins_over_an_sform_of_another_scale(tmp_path):
    scan = nibabel.Nifti1Image(VALUES.T, np.eye(4))
    scan.header.set_zooms((1.5, 1.5, 10))
    scan.to_filename(tmp_path / "scan.nii")
    image = Image.read(tmp_path / "scan.nii")
    assert_placed_like(image, sitk.ReadImage(str(tmp_path / "scan.nii")))
    assert image.grid.spacing_mm.tolist() == [10, 1.5, 1.5]
    assert "pixdim" in image.notes[0]


def test_every_way_to_hand_over_a_scan_gives_the_same_one(tmp_path):
    from monai.transforms import LoadImage

    path = write(oblique(), tmp_path / "scan.nii.gz")
    loaded = nibabel.load(path)
    nibabel.Nifti2Image(VALUES.T, loaded.affine).to_filename(tmp_path / "two.nii")
    nibabel.Nifti1Image(VALUES.T[..., None], loaded.affine).to_filename(tmp_path / "trailing.nii")
    nibabel.Nifti1Image(VALUES.T, loaded.affine, loaded.header.as_byteswapped(">")).to_filename(tmp_path / "big.nii")
    shutil.copy(path, tmp_path / "UPPER.NII.GZ")
    files = [tmp_path / name for name in ("two.nii", "trailing.nii", "big.nii", "UPPER.NII.GZ")]
    for source in (*files, loaded, oblique(), LoadImage()(path), LoadImage(ensure_channel_first=True)(path)):
        assert_placed_like(Image.read(source), oblique())


def test_a_2d_file_stays_2d(tmp_path):
    flat = sitk.GetImageFromArray(VALUES[0])
    flat.SetDirection([0.8, -0.6, 0.6, 0.8])
    flat.SetOrigin([3, 4])
    image = Image.read(write(flat, tmp_path / "slice.nii"))
    image.save(tmp_path / "out.nii")
    assert_placed_like(image, flat)
    assert_placed_like(image, sitk.ReadImage(str(tmp_path / "out.nii")))


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_label_ids_are_kept_exactly(tmp_path, dtype):
    labels = np.array([8, 2035, 614454277])[(VALUES * 3).astype(int)]
    LabelMap.read(write(sitk.GetImageFromArray(labels.astype(dtype)), tmp_path / "in.nii")).save(tmp_path / "out.nii")
    assert array(tmp_path / "out.nii").dtype.kind == "u"
    np.testing.assert_array_equal(array(tmp_path / "out.nii"), labels)


@pytest.mark.parametrize("values", [VALUES, (VALUES * 255).astype(np.uint8), -np.ones((5, 6, 7), np.int16)])
def test_an_intensity_image_is_refused_as_labels(values):
    with pytest.raises(InputError, match="intensity image"):
        LabelMap.read(sitk.GetImageFromArray(values))


def bad_file(kind, folder):
    path = folder / f"{kind}.nii"
    if kind == "empty":
        path.touch()
    elif kind == "text":
        path.write_text("not an image" * 100)
    elif kind == "series":
        nibabel.Nifti1Image(np.ones((4, 4, 4, 3), np.float32), np.eye(4)).to_filename(path)
    elif kind == "tensors":
        write(sitk.Compose([oblique()] * 6), path := path.with_suffix(".mha"))
    elif kind == "huge":
        header = nibabel.Nifti1Header()
        header.set_data_shape((4000, 4000, 4000))
        path.write_bytes(header.binaryblock + bytes(100))
    elif kind.startswith("cut"):
        write(oblique(), path := folder / kind)
        path.write_bytes(path.read_bytes()[:-200])
    return path


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("missing", "no such file"),
        ("empty", "empty"),
        ("text", "cannot be read"),
        ("series", "one volume is needed"),
        ("tensors", "tensors"),
        ("huge", "over the limit"),
        *((f"cut{suffix}", "cut short") for suffix in (".nii", ".nii.gz", ".nrrd", ".mha")),
    ],
)
def test_a_bad_file_is_refused_by_name_and_cause(tmp_path, kind, cause):
    path = bad_file(kind, tmp_path)
    with pytest.raises(InputError) as refusal:
        Image.read(path)
    assert str(refusal.value).startswith(str(path))
    assert cause in str(refusal.value).removeprefix(str(path))


@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nrrd", "a.nhdr", "a.nii.gz", "a.mgz"])
def test_a_flipped_bit_in_compressed_voxels_is_refused(tmp_path, name):
    if name == "a.mgz":
        nibabel.MGHImage(VALUES, np.eye(4)).to_filename(tmp_path / name)
    else:
        sitk.WriteImage(oblique(), tmp_path / name, useCompression=True)
    file = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    whole = file.read_bytes()
    for place in range(60, 500, 37):
        file.write_bytes(whole[:-place] + bytes([whole[-place] ^ 4]) + whole[1 - place :])
        with pytest.raises(InputError, match="damaged"):
            Image.read(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def fail_midway(path, volume):
        path.write_text("half")
        raise OSError("disk full")

    (tmp_path / "out.nii").write_text("old")
    monkeypatch.setattr("rankreg.io.nifti.write", fail_midway)
    with pytest.raises(OSError, match="disk full"):
        Image.read(oblique()).save(tmp_path / "out.nii")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "acdc_raw/patient003_frame01.nii.gz",
        "nibabel/anatomical.nii",
        "slicerio/CTChest4.nrrd",
        "dicom2nifti/ge_ref.nii.gz",
    ],
)
def test_real_files_lie_where_itk_puts_them(name):
    assert_placed_like(Image.read(SHARED / "formats" / name), sitk.ReadImage(str(SHARED / "formats" / name)))


def test_many_single_voxel_landmarks_are_labels():
    marks = np.zeros((10, 10, 10), np.uint8)
    marks.flat[::11] = np.arange(1, 92)
    np.testing.assert_array_equal(LabelMap.read(sitk.GetImageFromArray(marks)).array, marks)


@pytest.mark.parametrize("intent", [1006, 1007])
def test_a_fields_intent_is_read_as_itk_reads_it(tmp_path, intent):
    field = nibabel.Nifti1Image(np.ones((4, 4, 4, 1, 3), np.float32) * [1, 2, 3], np.eye(4))
    field.header["intent_code"] = intent
    field.to_filename(tmp_path / "field.nii")
    np.testing.assert_allclose(
        read_field(tmp_path / "field.nii").array[:, 0, 0, 0] * [-1, -1, 1], array(tmp_path / "field.nii")[0, 0, 0]
    )
