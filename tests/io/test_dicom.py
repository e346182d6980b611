"""DICOM as scanners and archives leave it."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
import rankreg
from pydicom import uid
from rankreg import Image, InputError, Stack
from support import array, command, dicom_item, write_dicom_object

pytestmark = pytest.mark.usefixtures("here")
STORED = np.random.default_rng(0).integers(1, 1000, (8, 10, 12)).astype("<u2")
AXIAL = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}


def slices(values=STORED, positions=None, prefix="IM", **tags):
    for index, plane in enumerate(values):
        position = [0, 0, 2 * index] if positions is None else list(positions[index])
        place = AXIAL | {"ImagePositionPatient": position}
        write_dicom_object(f"series/{prefix}_{index}", uid.MRImageStorage, plane, **place | tags)
    return "series"


def frames(order, slopes=(1,) * 8, name="all.dcm", **tags):
    shared = dicom_item(
        PlaneOrientationSequence=[dicom_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[dicom_item(PixelSpacing=[1, 1])],
    )
    each = [
        dicom_item(
            PlanePositionSequence=[dicom_item(ImagePositionPatient=[0, 0, 2 * index])],
            PixelValueTransformationSequence=[dicom_item(RescaleSlope=slopes[index], RescaleIntercept=-index)],
        )
        for index in order
    ]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": each}
    return write_dicom_object(f"series/{name}", uid.EnhancedMRImageStorage, STORED[list(order)], **groups, **tags)


def assert_reads_as(source, values):
    """Through the API, and through the command."""
    np.testing.assert_allclose(Image.read(source).values, values, rtol=1e-6)
    Path("still.txt").write_text("1 0 0 0  0 1 0 0  0 0 1 0  0 0 0 1")
    assert command(f"apply greedy:still.txt {source} --reference {source} --out read.nii --overwrite") == 0
    np.testing.assert_allclose(array("read.nii"), values, atol=0.01)


@pytest.mark.parametrize("compressed", [False, True])
def test_each_frame_has_its_own_scale_in_any_order_and_is_never_inverted(compressed):
    slopes = [1.5, 2, 0.25, 4, 5, 6, 7, 8]
    path = frames([0, 2, 4, 6, 1, 3, 5, 7], slopes, PhotometricInterpretation="MONOCHROME1")
    if compressed:
        dataset = pydicom.dcmread(path)
        dataset.compress(uid.RLELossless)
        dataset.save_as(path)
    assert_reads_as(path, STORED * np.reshape(slopes, (8, 1, 1)) - np.arange(8)[:, None, None])


def test_one_volume_in_two_files():
    frames([5, 6, 7], name="a.dcm")
    frames(range(5), name="b.dcm")
    assert_reads_as("series", STORED - np.arange(8)[:, None, None])


def test_objects_that_are_no_images_are_passed_over():
    write_dicom_object("series/XX_0001", uid.RawDataStorage)
    write_dicom_object("series/PS_0002", "1.3.46.670589.11.0.0.12.2", SeriesInstanceUID="2.25.9")
    write_dicom_object("series/SP_0003", uid.MRSpectroscopyStorage, Rows=1, Columns=1)
    Path("series/README").write_text("scanned on a Monday")
    assert_reads_as(slices(PhotometricInterpretation="MONOCHROME1"), STORED)


def test_a_number_means_that_series_even_when_others_share_theirs():
    for scale, number in enumerate((501, 3, 501), 1):
        slices(STORED * scale, prefix=f"S{scale}", SeriesNumber=number, SeriesInstanceUID=f"2.25.{scale}")
    assert_reads_as("series@3", STORED * 2)
    assert_reads_as("series@501b", STORED * 3)
    with pytest.raises(InputError, match="@3: .*@501a: .*@501b: "):
        Image.read("series@501")


def test_echoes_and_phases_are_listed_to_choose_from():
    slices(STORED, prefix="A", EchoTime=4.6, ImageType=["ORIGINAL", "PRIMARY", "M"])
    slices(STORED * 2, prefix="B", EchoTime=4.6, ImageType=["ORIGINAL", "PRIMARY", "P"])
    slices(STORED * 3, prefix="C", EchoTime=9.2, ImageType=["ORIGINAL", "PRIMARY", "M"])
    with pytest.raises(InputError, match="@3b: 8 MR slices from B_0, echo 4.6 ms, phase; @3c: .*echo 9.2 ms"):
        Image.read("series")
    assert_reads_as("series@3c", STORED * 3)


def test_time_points_are_a_series_or_one_is_chosen():
    for scale, (prefix, clock) in enumerate({"C": "101500.5", "A": "101503", "B": "101610"}.items(), 1):
        slices(STORED * scale, prefix=prefix, AcquisitionTime=clock)
    series = Stack.read_series("series")
    np.testing.assert_array_equal(series.array, [STORED, STORED * 2, STORED * 3])
    assert series.timing.seconds == (0, 2.5, 69.5)
    assert_reads_as("series@3.2", STORED * 2)
    with pytest.raises(InputError, match="series@3.1 to @3.3"):
        Image.read("series")
    Path("series/B_4").unlink()
    with pytest.raises(InputError, match="is one missing"):
        Stack.read_series("series")


@pytest.mark.parametrize("content", [b"", bytes(50), bytes(900)])
def test_an_emptied_end_slice_with_no_suffix_is_refused(content):
    Path(slices(), "IM_7").write_bytes(content)
    with pytest.raises(InputError, match="IM_7: lies among DICOM slices"):
        Image.read("series")


def test_rounded_positions_keep_every_slice_as_it_is():
    tall = np.tile(STORED, (5, 1, 1))
    assert_reads_as(slices(tall, [(0, 0, round(0.625 * n, 1)) for n in range(40)]), tall)
    assert Image.read("series").grid.spacing_mm[0] == pytest.approx(0.625, abs=1e-3)


@pytest.mark.parametrize(
    ("heights", "tilt", "note"),
    [
        ([0, 2, 4, 6, 8, 10], 0.3, "tilted gantry"),
        ([0, 1, 2, 3, 6, 9, 12], 0.3, "uneven, from 1 to 3 mm"),
        ([0, 2, 4, 8, 10, 12], 0, "missing in the gap of 4 mm between IM_2 and IM_3"),
    ],
)
def test_tilted_and_uneven_slices_are_resampled_to_their_true_places(heights, tilt, note):
    def ramp(x, y, z):
        return 20 * x + 30 * y + 50 * z + 100

    y, x = np.indices((10, 12))
    planes = np.array([ramp(x, y + tilt * z, z) for z in heights]).round().astype("<u2")
    image = Image.read(slices(planes, [(0, round(tilt * z, 6), z) for z in heights]))
    x, y, z = np.moveaxis(image.grid.points_at(np.moveaxis(np.indices(image.grid.shape), 0, -1)) * [-1, -1, 1], -1, 0)
    inside = (y >= tilt * z) & (y <= 9 + tilt * z)
    np.testing.assert_allclose(image.values.numpy()[inside], ramp(x, y, z)[inside], atol=0.6)
    assert z.max() == pytest.approx(heights[-1])
    assert note in " ".join(image.notes)
    assert ("missing" in " ".join(image.notes)) == ("missing" in note)


def test_the_note_reaches_the_result_of_a_registration():
    blob = np.exp(-np.square(np.indices((12, 20, 20)).T - [6, 9, 10]).sum(-1).T / 20)
    slices((900 * blob).astype("<u2"), [(0, 0.5 * n, 2 * n) for n in range(12)])
    assert "tilted gantry" in rankreg.register("series", "series", transform="rigid").summary()["notes"][0]
