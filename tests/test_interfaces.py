"""Awkward and unusable files have the same outcome through the API, the command and the bundle's configs."""

import nibabel
import numpy as np
import pydicom
import pytest
import rankreg
import SimpleITK as sitk
from rankreg.cli import main
from rankreg.errors import users_error
from support import (
    array,
    error_mm,
    field_transform,
    grid_like,
    itk_phantom,
    make_folder,
    moved,
    run_bundle,
    smooth_warp,
    with_values,
    write,
    write_dicom,
    write_dicom_object,
)

VOXEL, IDS = 6.0, np.array([0, 8, 205, 2035, 614454277])
MOVING, LABELS = itk_phantom(0, (20, 28, 28), VOXEL)
WARP = smooth_warp(MOVING, 0, 12)
FIXED = sitk.Resample(MOVING, WARP, useNearestNeighborExtrapolator=True)
ORGANS = sitk.Resample(LABELS, WARP, sitk.sitkNearestNeighbor)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    options = {"steps": 2, "validations": 1, "validation_pairs": 1, "device": "cpu"}
    run_bundle("training", "train", dataset_dir=make_folder(folder / "data", range(3)), output_dir=folder, **options)
    return folder


def tilted_series(image, folder):
    for index, height in enumerate([*range(-54, 0, 4), *range(2, 57, 6)]):
        grid = grid_like((30, 34, 1), (VOXEL, VOXEL, 1), centre=(0, 0.25 * height, height))
        slope = 1 + index % 3
        stored = (array(sitk.Resample(image, grid))[0] / slope).astype("<u2")
        place = {"ImagePositionPatient": list(grid.GetOrigin()), "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        tags = place | {"PixelSpacing": [VOXEL] * 2, "RescaleSlope": slope, "PhotometricInterpretation": "MONOCHROME1"}
        write_dicom_object(folder / f"IM{index}", pydicom.uid.MRImageStorage, stored, **tags)
    write_dicom_object(folder / "XX1", pydicom.uid.RawDataStorage)
    return folder


def awkward(kind, folder):
    """The moving scan's path, and the motion that it has been given."""
    image, motion = moved(MOVING, (300, 0, 0), (1, 1, 0), 25) if kind == "far and turned" else moved(MOVING)
    values, path = array(image), folder / "mövìng #1.NII.GZ"
    if kind == "oblique DICOM":
        grid = grid_like((37, 33, 23), (5, 5.5, 6), (0.1, -0.1, 0.2), flips=(-1, -1, 1))
        return write_dicom(sitk.Resample(image, grid), folder / "1_2"), motion
    if kind == "tilted, uneven DICOM with a slope for each slice":
        return tilted_series(image, folder / "tilted"), motion
    if kind == "padded CT":
        corners = np.hypot(*(np.indices(values.shape)[1:] - 13.5)) > 16
        return write(with_values(image, np.where(corners, -3024, 1.5 * values - 1000)), folder / "ct.mha"), motion
    if kind == "thick slices":
        return write(sitk.Resample(image, grid_like((41, 43, 7), (4, 4, 17))), folder / "thick.nrrd"), motion
    if kind == "tiny, shaded, with holes and hot voxels":
        values = 1e-9 * values * 4 ** np.linspace(0, 1, 28)
        values.flat[::97], values.flat[5::997] = np.nan, 2e-4
    affine = nibabel.load(write(image, folder / "plain.nii")).affine
    if kind == "big-endian NIfTI-2 in metres, with a fourth axis":
        header = nibabel.Nifti2Header(endianness=">")
        header.set_xyzt_units("meter")
        nibabel.Nifti2Image(values.T[..., None], np.diag([1e-3] * 3 + [1]) @ affine, header).to_filename(path)
    else:
        nibabel.Nifti1Image(values.T, affine).to_filename(path)
    return path, motion


@pytest.mark.parametrize(
    "kind",
    [
        "far and turned",
        "oblique DICOM",
        "tilted, uneven DICOM with a slope for each slice",
        "padded CT",
        "thick slices",
        "tiny, shaded, with holes and hot voxels",
        "big-endian NIfTI-2 in metres, with a fourth axis",
    ],
)
def test_an_awkward_file_is_registered(kind, model, tmp_path):
    fixed, (moving, motion) = write(FIXED, tmp_path / "fixed.nii"), awkward(kind, tmp_path)
    placed = moved(LABELS, (300, 0, 0), (1, 1, 0), 25)[0] if kind == "far and turned" else LABELS
    labels = write(with_values(placed, IDS[array(LABELS)].astype(float)), tmp_path / "labels.nii")
    rankreg.register(fixed, moving).save(tmp_path / "api", labels)
    assert main(["register", fixed, str(moving), "--moving-labels", labels, "--out", str(tmp_path / "command")]) == 0
    options = {"fixed": fixed, "moving": moving, "moving_labels": labels, "results_dir": tmp_path / "bundle"}
    run_bundle("inference", "inference", output_dir=model, **options)
    fields = list(tmp_path.rglob("field.nii.gz"))
    assert len(fields) == 3
    for field in fields:
        assert error_mm(field_transform(field), sitk.CompositeTransform([motion, WARP]), ORGANS) < 0.6 * VOXEL, field
        assert np.unique(array(field.with_name("warped_labels.nii.gz"))).tolist() == IDS.tolist()


def unusable(cause, folder):
    path, values = folder / "bad.nii", array(MOVING)
    if cause == "DICOM series":
        return [write_dicom(sitk.Cast(MOVING, sitk.sitkInt16), folder / "bad", series) for series in (1, 2)][0]
    if cause == "tensors":
        return write(sitk.Compose([MOVING] * 6), folder / "bad.mha")
    if cause == "damaged":
        sitk.WriteImage(MOVING, path := folder / "bad.mha", useCompression=True)
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 4
        path.write_bytes(content)
        return path
    values = {"constant": 0 * values, "one volume": np.stack([values] * 3, -1)}.get(cause, values)
    nibabel.Nifti1Image(values, np.eye(4)).to_filename(path)
    if cause in ("empty", "cut short"):
        path.write_bytes(path.read_bytes()[: 999 * (cause == "cut short")])
    if cause == "over the limit":
        header = nibabel.Nifti1Header()
        header.set_data_shape((4000, 4000, 4000))
        path.write_bytes(header.binaryblock + bytes(100))
    return path


@pytest.mark.parametrize(
    "cause", ["empty", "cut short", "constant", "one volume", "tensors", "damaged", "DICOM series", "over the limit"]
)
def test_an_unusable_file_gets_the_same_message(cause, model, tmp_path_factory, capsys):
    folder, out = tmp_path_factory.mktemp("scans"), tmp_path_factory.mktemp("results") / "out"
    data = make_folder(folder / "data", range(2))
    fixed, bad = str(data / "images/case00.nii.gz"), str(unusable(cause, data / "images"))
    with pytest.raises(rankreg.InputError, match=cause) as refusal:
        rankreg.register(fixed, bad)
    assert str(refusal.value).startswith(bad)
    capsys.readouterr()
    assert main(["register", fixed, bad, "--out", str(out)]) == 2
    assert capsys.readouterr().err == f"rankreg: {refusal.value}\n"
    for name, config, options in (
        ("inference", "inference", {"output_dir": model, "fixed": fixed, "moving": bad, "results_dir": out}),
        ("training", "train", {"dataset_dir": data, "output_dir": out, "steps": 1}),
    ):
        with pytest.raises(RuntimeError) as wrapped:
            run_bundle(name, config, **options)
        assert str(users_error(wrapped.value)) == str(refusal.value)
    assert not out.exists()
