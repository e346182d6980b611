"""Slicer segmentations, real DICOM samples, damaged headers and the size limits."""

import contextlib
import dataclasses
import random
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pydicom
import pytest
import rankreg
import SimpleITK as sitk
from rankreg import Image, InputError, LabelMap, Transform
from rankreg.io.folders import list_cases
from support import SHARED, array, itk_phantom, needs_shared, read_dicom_seg, with_values, write, write_dicom

IMAGE, LABELS = itk_phantom(0, (8, 20, 24))
FORMATS = SHARED / "formats"


def layered(path, *segments):
    image = sitk.Compose([mask for _, mask in segments])
    for index, (name, _) in enumerate(segments):
        for key, value in {"ID": name, "Name": name, "Layer": index, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    return write(image, path)


def test_segment_names_are_written_for_slicer_and_read_back(tmp_path):
    dataclasses.replace(LabelMap.read(LABELS * 5), names={10: "Wand, äußere"}).save(tmp_path / "a.seg.nrrd")
    written = sitk.ReadImage(tmp_path / "a.seg.nrrd")
    assert [written.GetMetaData(f"Segment1_{key}") for key in ("Name", "LabelValue")] == ["Wand, äußere", "10"]
    assert LabelMap.read(tmp_path / "a.seg.nrrd").names[10] == "Wand, äußere"


def test_layers_are_merged_unless_they_overlap(tmp_path):
    merged = LabelMap.read(layered(tmp_path / "a.seg.nrrd", ("organ", LABELS == 1), ("wall", LABELS == 2)))
    np.testing.assert_array_equal(merged.array, array(LABELS) * (array(LABELS) < 3))
    with pytest.raises(InputError, match="'organ' and 'all' overlap"):
        LabelMap.read(layered(tmp_path / "b.seg.nrrd", ("organ", LABELS == 1), ("all", LABELS > 0)))


def test_atlases_that_number_their_segments_differently_are_refused(tmp_path):
    segments = ("organ", LABELS == 1), ("wall", LABELS == 2)
    atlases = [(IMAGE, layered(tmp_path / f"{step}.seg.nrrd", *segments[::step])) for step in (1, -1)]
    with pytest.raises(InputError, match="label 1 is 'wall' here and 'organ'"):
        rankreg.segment(IMAGE * 2, atlases)


def test_a_series_is_chosen_by_number_and_copies_are_ignored(tmp_path):
    write_dicom(IMAGE, tmp_path / "study/a", 3)
    write_dicom(IMAGE * 2, tmp_path / "study/b", 5)
    shutil.copy(tmp_path / "study/b/5-999.dcm", tmp_path / "study/b/copy.dcm")
    np.testing.assert_array_equal(Image.read(f"{tmp_path}/study@5").values, array(IMAGE * 2).astype(np.int16))
    with pytest.raises(InputError, match="@3: 8 CT slices.*@5: 8 CT slices"):
        Image.read(tmp_path / "study")


def test_each_slice_has_its_own_rescale_slope(tmp_path):
    tags = pydicom.dcmread(file := write_dicom(IMAGE, tmp_path) / "1-996.dcm")
    tags.RescaleSlope, tags.RescaleIntercept = 0.25, -3
    tags.save_as(file)
    expected = array(IMAGE).astype(np.int16).astype(float)
    expected[3] = 0.25 * expected[3] - 3
    np.testing.assert_array_equal(Image.read(tmp_path).values, expected)


@pytest.mark.parametrize("kept", [0, 140, 400, 1200])
def test_a_cut_end_slice_is_never_dropped_in_silence(tmp_path, kept):
    file = write_dicom(IMAGE, tmp_path) / "1-999.dcm"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError):
        Image.read(tmp_path)


def test_ms_cmrseg_folders_find_their_labels(tmp_path):
    for name in ("c0t2lge/patient1_LGE.nii.gz", "c0t2lge/patient2_LGE.nii.gz", "lgegt/patient1_LGE_manual.nii.gz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    cases = list_cases(tmp_path / "c0t2lge@ms-cmrseg")
    assert [case.labels and case.labels.name for case in cases.values()] == ["patient1_LGE_manual.nii.gz", None]


@needs_shared
def test_real_samples_are_read_right_or_refused_by_name():
    assert "ribs" in LabelMap.read(FORMATS / "slicerio/Segmentation.seg.nrrd").names.values()
    with pytest.raises(InputError, match="overlap"):
        LabelMap.read(FORMATS / "slicerio/SegmentationOverlapping.seg.nrrd")
    assert "tilted gantry" in Image.read(FORMATS / "dcm_qa/ct_gantry_tilt_uneven").notes[-1]
    jpeg2000, labels = (FORMATS / "totalseg" / name for name in ("example_ct_dicom", "example_seg_dicom.nii.gz"))
    image, labels = Image.read(jpeg2000), LabelMap.read(labels)
    assert image.grid.reoriented().matches(labels.grid.reoriented())
    liver = Transform.linear(image.grid, labels.grid).warp(labels).array == 5
    assert 30 < image.values[liver].median() < 150  # Hounsfield units


@needs_shared
@pytest.mark.parametrize(
    "name", ["totalseg/example_ct_dicom", "dicom2nifti/ge", "dicom2nifti/siemens", "dicom2nifti/philips_enhanced"]
)
def test_a_dicom_seg_of_an_anonymised_series_lies_in_the_right_place(tmp_path, name):
    image = Image.read(FORMATS / name)
    labels = (image.values > image.values.mean()).numpy() * (1 + np.arange(len(image.values)) % 2)[:, None, None]
    LabelMap.from_array(labels, image.grid).save(tmp_path / "labels.dcm", FORMATS / name)
    image.save(tmp_path / "grid.nrrd")
    np.testing.assert_array_equal(
        read_dicom_seg(tmp_path / "labels.dcm", sitk.ReadImage(tmp_path / "grid.nrrd")), labels
    )


@pytest.mark.parametrize("name", ["a.nii", "a.seg.nrrd", "series/1-999.dcm"])
def test_damaged_headers_are_read_or_refused_but_never_crash(tmp_path, name):
    write(IMAGE, tmp_path / "a.nii")
    layered(tmp_path / "a.seg.nrrd", ("organ", LABELS == 1), ("wall", LABELS == 2))
    write_dicom(IMAGE[:, :, :2], tmp_path / "series")
    whole, chance, survivors = (tmp_path / name).read_bytes(), random.Random(0), 0
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(2):
            data[chance.randrange(352 if name == "a.nii" else 600)] = chance.choice([0, 45, 57, 127, 255])
        (tmp_path / name).write_bytes(data)
        with contextlib.suppress(InputError):
            Image.read(tmp_path / name.split("/")[0])
            survivors += 1
    assert 0 < survivors < 150


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_each_limit_is_refused_under_a_2_gb_cap(tmp_path):
    for name, shape in (("huge.nii", (2000, 2000, 2000)), ("long.nii", (256, 256, 256, 900))):
        header = nibabel.Nifti1Header()
        header.set_data_shape(shape)
        (tmp_path / name).write_bytes(header.binaryblock + bytes(100))
    (tmp_path / "huge.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 2000 2000 2000\nendian: little\nencoding: raw\n\n0000"
    )
    for file in write_dicom(with_values(IMAGE, array(IMAGE)), tmp_path / "series").iterdir():
        tags = pydicom.dcmread(file)
        tags.Rows = tags.Columns = 30000
        tags.save_as(file)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**32)
    (tmp_path / "long.csv").write_text("fixed,moving\n" + "a,b\n" * 100_001)
    commands = [f"register {name} {name}" for name in ("huge.nii", "huge.nrrd", "series")]
    commands += ["group long.nii", "cohort huge.csv", "cohort long.csv", "register a b --plan huge.csv"]
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)); from rankreg.cli import main\n"
        f"for command in {commands}: assert main([*command.split(), '--out', 'out']) == 2"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("over the limit") == len(commands), run.stderr
