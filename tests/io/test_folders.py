"""Data layouts and DICOM series. The MM-WHS, BTCV and CHAOS folders here are generated, not the real sets."""

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from rankreg import Image, InputError, Transform
from rankreg.io.folders import list_cases
from rankreg.training import Cohort, CropToLabeld
from support import SHARED, array, itk_phantom, needs_shared, write

IMAGE, LABELS = itk_phantom(0, (8, 20, 24))


def write_series(folder, heights=None, series=1):
    """IMAGE as DICOM. File names run against the slices' order."""
    folder.mkdir(parents=True, exist_ok=True)
    writer, (x, y, z) = sitk.ImageFileWriter(), IMAGE.GetOrigin()
    writer.KeepOriginalImageUIDOn()
    for index, height in enumerate(4 * np.arange(8) if heights is None else heights):
        plane = sitk.Cast(IMAGE[:, :, index], sitk.sitkInt16)
        plane.SetMetaData("0008|0060", "CT")
        plane.SetMetaData("0020|000e", f"2.25.{series}")
        plane.SetMetaData("0020|0032", f"{x}\\{y}\\{z + height}")
        plane.SetMetaData("0020|0037", "1\\0\\0\\0\\1\\0")
        writer.SetFileName(str(folder / f"IMG-{series}-{9 - index}.dcm"))
        writer.Execute(plane)
    return folder


def test_a_series_is_read_in_place_beside_a_localiser(tmp_path):
    write_series(tmp_path, [0], series=2)
    image = Image.read(write_series(tmp_path))
    assert image.grid.matches(Image.read(IMAGE).grid)
    np.testing.assert_array_equal(image.values, array(IMAGE).astype(np.int16))


def test_slices_that_share_a_position_are_not_one_volume(tmp_path):
    with pytest.raises(InputError, match="share a position"):
        Image.read(write_series(tmp_path, heights=[0, 0, 4, 4]))


def test_several_series_are_listed(tmp_path):
    write_series(tmp_path, series=2)
    with pytest.raises(InputError, match="2 DICOM series .@1: 8 CT slices from IMG"):
        Image.read(write_series(tmp_path))


@needs_shared
@pytest.mark.parametrize("vendor", ["ge", "hitachi", "philips", "philips_enhanced", "siemens"])
def test_real_series_match_their_references(vendor):
    image, reference = (Image.read(SHARED / "formats/dicom2nifti" / name) for name in (vendor, f"{vendor}_ref.nii.gz"))
    assert image.grid.reoriented().matches(reference.grid.reoriented())
    resampled = Transform.linear(reference.grid, image.grid).warp(image)
    assert np.corrcoef(resampled.values.flatten(), reference.values.flatten())[0, 1] > 0.9999


@pytest.mark.parametrize(
    ("image", "labels", "name"),
    [
        ("images/a.nrrd", "labels/a.seg.nrrd", "a"),
        ("imagesTr/a.nii.gz", "labelsTr/a.nii.gz", "a"),
        ("img/img0001.nii.gz", "label/label0001.nii.gz", "0001"),
        ("ct_train_1001_image.nii.gz", "ct_train_1001_label.nii.gz", "ct_train_1001"),
    ],
    ids=["own", "decathlon", "btcv", "mm-whs"],
)
def test_layouts_pair_images_with_labels_and_skip_litter(tmp_path, image, labels, name):
    values = sitk.Cast(LABELS, sitk.sitkInt16) * 205
    for volume, path in ((IMAGE, tmp_path / image), (values, tmp_path / labels)):
        path.parent.mkdir(exist_ok=True)
        write(volume, path)
        path.with_name(f"._{path.name}").touch()
    cohort = Cohort(tmp_path, dict)
    assert cohort.names == [name]
    np.testing.assert_array_equal(cohort.subject(name)["image"].values, array(IMAGE))
    np.testing.assert_array_equal(cohort.subject(name)["label"].array, array(values))


@pytest.mark.parametrize("part", ["", "images"])
@pytest.mark.parametrize(
    "cases",
    [
        {"control1_T2": None, "patient1_T2": None, "patient2_T2": None},
        {"other": None, "x_image": "x_label", "y_image": None},
        {"a": "a_seg", "b": "seg_b", "c_brainmask": None},
    ],
)
def test_every_scan_of_a_folder_is_used_and_no_label_map_is_taken_for_one(tmp_path, part, cases):
    (tmp_path / part).mkdir(exist_ok=True)
    write(LABELS, tmp_path / part / "nobodys_seg.nii")
    for name, labels in cases.items():
        write(IMAGE, tmp_path / part / f"{name}.nii")
        if labels:
            write(LABELS, tmp_path / part / f"{labels}.nii")
    assert {name: case.labels and case.labels.stem for name, case in list_cases(tmp_path).items()} == cases
    assert Cohort(tmp_path, dict).names == list(cases)


def test_chaos_pictures_follow_their_slices(tmp_path):
    ground = write_series(tmp_path / "21/T2SPIR/DICOM_anon").with_name("Ground")
    ground.mkdir()
    for index, plane in enumerate(array(LABELS)):
        PIL.Image.fromarray(63 * plane).save(ground / f"IMG-1-{9 - index}.png")
    np.testing.assert_array_equal(Cohort(tmp_path, dict).subject("21")["label"].array, array(LABELS))
    cropped = Cohort(tmp_path, CropToLabeld(["image", "label"], 3, (40, 40, 40))).subject("21")
    assert np.sum(cropped["label"].array == 3) == np.sum(array(LABELS) == 3)


def test_labels_with_no_image_are_refused(tmp_path):
    for name in ("images/a.nii", "labels/a_gt.nii"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="a_gt.nii: no image has this name"):
        list_cases(tmp_path)
