"""The values that `apply` writes: outside the input, at NaN, for labels, series, colours and vectors."""

from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import rankreg
import SimpleITK as sitk
from rankreg import Image, LabelMap, Stack
from rankreg.io.label_values import looks_like_labels
from scipy import ndimage
from support import SHARED, array, command, csv_rows, itk_phantom, needs_shared, with_values, write

PHANTOM, LABELS = itk_phantom(0, (20, 28, 28), 6.0)
BODY = ndimage.binary_dilation(array(LABELS) > 0, iterations=2)
NOISE = np.random.default_rng(0).normal(size=BODY.shape).astype(np.float32)
NEAR, FAR = sitk.TranslationTransform(3, (2.4, 1.8, 1.2)), sitk.TranslationTransform(3, (60, 0, 0))


@pytest.fixture(autouse=True)
def _transforms(here):
    sitk.WriteTransform(NEAR, "near.tfm")
    sitk.WriteTransform(FAR, "far.tfm")
    write(PHANTOM, "grid.nii")


def applied(values, transform="near.tfm", options=""):
    image = nibabel.Nifti1Image(np.asarray(values).T, nibabel.load("grid.nii").affine)
    image.to_filename("in.nii")
    assert command(f"apply {transform} in.nii --reference grid.nii --out out.nii --overwrite {options}") == 0
    return np.asanyarray(nibabel.load("out.nii").dataobj).T


@pytest.mark.parametrize(
    ("values", "background"),
    [
        (2 * NOISE, 0),
        (400 * NOISE, 0),
        (NOISE + 12 * (array(LABELS) == 2), 0),
        (ndimage.distance_transform_edt(~BODY) - ndimage.distance_transform_edt(BODY), 0),
        (np.where(BODY, NOISE, 0), 0),
        (np.where(BODY, NOISE, np.nan), np.nan),
        (np.where(BODY, 40 + 20 * NOISE, -1000), -1000),
        (np.where(BODY, 40, -1000) + 30 * NOISE, -1024),
        (np.where(BODY, 40, np.where(NOISE > 0, -1000, ndimage.gaussian_filter(800 * NOISE, 1) - 2500)), -1024),
        (1000 * np.sin(np.indices(BODY.shape).sum(0) / 3), 0),
        (np.where(BODY, 1.5 + NOISE / 3, -0.75), -0.75),
        (np.where(BODY, 1 + NOISE / 9, 1), 1),
        (abs(NOISE) + 100, 0),
    ],
    ids="z wide skewed distance masked nan ct noisy-ct padded-ct wave standardised jacobian magnitude".split(),  # noqa: SIM905
)
def test_the_outside_takes_the_images_own_background(values, background):
    np.testing.assert_array_equal(applied(values, "far.tfm")[..., 19:], background)
    warp = rankreg.compose("far.tfm", reference=PHANTOM).warp
    np.testing.assert_array_equal(warp(Image.read("in.nii")).values[..., 19:], background)


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic", "sinc"])
def test_nan_stays_where_it_was_and_pulls_no_neighbour(interpolation):
    values = np.where(BODY, 7.5, np.nan)
    values[10, 14, 14] = np.inf
    np.testing.assert_allclose(applied(values, options=f"--interpolation {interpolation}"), values, rtol=1e-3)


def test_a_registration_carries_nan_too():
    values = np.where(BODY, array(PHANTOM), np.nan)
    warped = rankreg.register(PHANTOM, with_values(PHANTOM, values), transform="rigid").warped.values.numpy()
    assert np.mean(np.isnan(warped) != ~BODY) < 0.01


@pytest.mark.parametrize(("name", "kernel"), [("cubic", sitk.sitkBSpline), ("sinc", sitk.sitkLanczosWindowedSinc)])
def test_the_sharp_kernels_are_itks_with_a_gain_of_one(name, kernel):
    truth, gain = (array(sitk.Resample(image, NEAR, kernel)) for image in (PHANTOM, PHANTOM * 0 + 1))
    np.testing.assert_allclose(applied(array(PHANTOM), options=f"--interpolation {name}"), truth / gain, atol=0.1)


def test_fill_and_type():
    result = applied(array(PHANTOM), "far.tfm", "--fill -5 --dtype int16")
    assert result.dtype == np.int16
    assert abs(result - array(sitk.Resample(PHANTOM, FAR, defaultPixelValue=-5))).max() < 0.51


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
@pytest.mark.parametrize("ids", [[0, 17, 41, 2, 9], [0, 1, 1, 1, 1], [-1, 3, 4, 5, 6]])
def test_a_label_map_is_not_blended_unless_that_is_asked(dtype, ids):
    labels = np.array(ids)[array(LABELS)].astype(dtype)
    np.testing.assert_array_equal(applied(labels), labels)
    assert len(np.unique(applied(labels, options="--interpolation linear"))) > len(ids)


def test_large_ids_stay_exact_with_the_nearest_voxel_too():
    labels = np.array([0, 205, 614454277, 3, 4], np.int32)[array(LABELS)]
    np.testing.assert_array_equal(applied(labels, options="--interpolation nearest"), labels)


def test_many_regions_are_labels_and_whole_numbered_images_are_not():
    seeds = np.random.default_rng(0).random(BODY.shape) > 0.003
    nearest = ndimage.distance_transform_edt(seeds, return_distances=False, return_indices=True)
    regions = np.ravel_multi_index(nearest, BODY.shape).astype(np.int32)
    np.testing.assert_array_equal(applied(regions), regions)
    slope = np.indices(BODY.shape)[2].astype(np.uint8)
    for values in (array(PHANTOM).astype(np.int16), (array(PHANTOM) / 8).astype(np.uint8), slope):
        truth = sitk.Resample(with_values(PHANTOM, values.astype(np.float32)), NEAR)
        np.testing.assert_allclose(applied(values), array(truth), atol=0.01)


@needs_shared
@pytest.mark.parametrize("name", ["hippocampus", "abdomen", "heart_ed", "brain"])
def test_real_scans_and_their_labels_are_told_apart(name):
    image = sorted((SHARED / name / "test/images").iterdir())[0]
    assert not looks_like_labels(array(image).round())
    assert looks_like_labels(array(image.parents[1] / "labels" / image.name))


@pytest.mark.parametrize("suffix", [".nii.gz", ".seq.nrrd", ".mha"])
def test_a_series_keeps_its_timing(suffix):
    frames = [array(PHANTOM) * scale for scale in (1, 2, 3)]
    series = nibabel.Nifti1Image(np.stack(frames).T, nibabel.load("grid.nii").affine)
    series.header["pixdim"][4], series.header["toffset"] = 1500, 250
    series.header.set_xyzt_units("mm", "msec")
    series.to_filename("series.nii")
    assert command(f"apply near.tfm series.nii --reference series.nii --out out{suffix}") == 0
    result = Stack.read_series(f"out{suffix}")
    assert result.timing.times == (250, 1750, 3250)
    assert result.timing.unit == ("" if suffix == ".mha" else "ms")
    np.testing.assert_allclose(result.array[2], array(sitk.Resample(PHANTOM * 3, NEAR)), atol=0.1)
    assert result.grid.matches(Image.read(PHANTOM).grid)


def test_each_frame_goes_through_its_own_transform_and_the_shared_ones(capsys):
    write(sitk.JoinSeries([PHANTOM] * 3), "series.nii")
    Path("frames").mkdir()
    turns = [sitk.Euler3DTransform((0, 0, 0), 0, 0, 0.1 * n) for n in range(3)]
    for n, turn in enumerate(turns):
        sitk.WriteTransform(turn, f"frames/frame_{n:04d}.tfm")
    assert command("apply far.tfm --then frames series.nii --out there.nii") == 0
    assert command("apply far.tfm --then frames series.nii --inverse --out back.nii") == 0
    for n, turn in enumerate(turns):
        whole = sitk.CompositeTransform([turn, FAR])
        for name, truth in (("there.nii", whole), ("back.nii", whole.GetInverse())):
            assert np.mean(abs(array(name)[n] - array(sitk.Resample(PHANTOM, truth))) > 0.1) < 1e-3
    Path("frames/frame_0002.tfm").unlink()
    assert command("apply frames series.nii --out new.nii") == command("apply frames grid.nii --out new.nii") == 2
    assert "for 2 frames, and the series has 3" in capsys.readouterr().err


@pytest.mark.parametrize("axis", [0, 3])
def test_a_slicer_sequence_has_its_list_first_or_last(axis):
    values = np.arange(120, dtype="<i2").reshape(2, 3, 4, 5)  # frame, z, y, x
    sizes, kinds, directions = ["5", "4", "3"], ["domain"] * 3, ["(2,0,0)", "(0,2,0)", "(0,0,3)"]
    for words, word in ((sizes, "2"), (kinds, "list"), (directions, "none")):
        words.insert(axis, word)
    header = (
        f"NRRD0005\ntype: short\ndimension: 4\nspace: left-posterior-superior\nsizes: {' '.join(sizes)}\n"
        f"space directions: {' '.join(directions)}\nkinds: {' '.join(kinds)}\nendian: little\nencoding: raw\n"
        f"space origin: (1,2,3)\naxis {axis} index type:=numeric\naxis {axis} index values:=0 4.5\n\n"
    )
    Path("a.seq.nrrd").write_bytes(header.encode() + (values if axis else np.moveaxis(values, 0, -1)).tobytes())
    series = Stack.read_series("a.seq.nrrd")
    np.testing.assert_array_equal(series.array, values)
    assert series.timing.times == (0, 4.5)
    np.testing.assert_allclose(series.grid.points_at(np.ones(3)), [-3, -4, 6])


@pytest.mark.parametrize(("given", "written"), [("png", "tif"), ("tif", "png"), ("jpg", "png"), ("png", "nii")])
def test_a_colour_picture_stays_one_on_its_own_background(given, written):
    stain = array(PHANTOM)[10, ..., None] * BODY[10, ..., None] / array(PHANTOM).max()
    PIL.Image.fromarray((240 - stain * [60, 200, 90]).astype(np.uint8)).save(f"in.{given}", quality=100)
    picture = sitk.ReadImage(f"in.{given}")
    sitk.WriteTransform(shift := sitk.TranslationTransform(2, np.multiply(picture.GetSpacing(), (5.3, 0.2))), "2d.tfm")
    assert command(f"apply 2d.tfm in.{given} --reference in.{given} --out out.{written}") == 0
    result = array(f"out.{written}")
    assert result.dtype == np.uint8
    np.testing.assert_allclose(result, array(sitk.Resample(picture, shift, defaultPixelValue=240)), atol=1)


def test_vectors_are_turned_with_the_map():
    turn = sitk.Euler3DTransform((0, 0, 0), 0.2, -0.3, 0.9)
    sitk.WriteTransform(turn, "turn.tfm")
    write(sitk.Compose([PHANTOM * 0 + part for part in (1, 2, 3)]), "vectors.nii")
    assert command("apply turn.tfm vectors.nii --reference grid.nii --out out.nrrd") == 0
    truth = turn.GetInverse().TransformVector((1, 2, 3), (0, 0, 0))
    np.testing.assert_allclose(array("out.nrrd")[10, 14, 14], truth, atol=1e-3)


def test_points_in_voxels_land_on_the_voxels_of_the_reference():
    Path("in.csv").write_text("x,y,z\n20,5,6\n")
    assert command("apply far.tfm in.csv --coordinates voxels --scan grid.nii --reference grid.nii --out out.csv") == 0
    assert [float(cell) for cell in csv_rows("out.csv")[0].values()] == [10, 5, 6]


def test_points_that_were_never_placed_are_left_out_and_have_no_partner():
    head = "# CoordinateSystem = LPS\n"
    line = "1,{},0,0,0,0,0,1,1,1,0,{},,,{},0\n".format
    Path("fixed.fcsv").write_text(head + line(1, "a", 2) + line(0, "b", 3) + line(3, "c", 2) + line(0, "d", 0))
    Path("moving.csv").write_text("label,l,p,s,defined\na,61,0,0,1\nb,9,9,9,1\nc,63,0,0,1\nd,0,0,0,0\n")
    assert command("apply far.tfm fixed.fcsv --inverse --out out.csv") == 0
    assert [(row["label"], float(row["l"])) for row in csv_rows("out.csv")] == [("a", 61), ("c", 63)]
    errors = rankreg.evaluate(field="far.tfm", landmarks=["fixed.fcsv", "moving.csv"]).landmarks
    assert [(row["label"], row["after_mm"]) for row in errors] == [("a", 0), ("c", 0)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("away.tfm grid.nii", "wholly outside"),
        ("away.tfm labels.nii --labels", "wholly outside"),
        ("far.tfm corner.nii --labels", "wholly outside"),
        ("near.tfm grid.nii --dtype uint8", "do not fit uint8"),
        ("near.tfm labels.nii --labels --dtype uint8", "does not fit uint8"),
        ("far.tfm grid.nii --dtype int16 --fill nan", "NaN"),
        ("near.tfm labels.nii --labels --interpolation cubic", "nearest label"),
        ("near.tfm grid.nii --interpolation cubik", "did you mean 'cubic'"),
        ("near.tfm grid.nii --coordinates LPS", "no effect"),
        ("near.tfm points.csv --fill 0", "no effect"),
        ("near.tfm --compose --labels", "no effect"),
        ("near.tfm tensors.nii", "holds tensors"),
        ("near.tfm fsl_tensors.nii", "holds tensors"),
        ("near.tfm fsl_V1.nii", "holds directions"),
    ],
)
def test_what_would_be_wrong_or_ignored_is_refused(line, message, capsys):
    sitk.WriteTransform(sitk.TranslationTransform(3, (900, 0, 0)), "away.tfm")
    write(sitk.Cast(LABELS, sitk.sitkInt16) * 205, "labels.nii")
    write(with_values(LABELS, (np.indices(BODY.shape)[2] < 3).astype(np.uint8)), "corner.nii")
    write(sitk.Compose([PHANTOM] * 6), "tensors.nii")
    tensors = [abs(NOISE), NOISE, NOISE, abs(NOISE), NOISE, abs(NOISE)]
    for name, frames in (("fsl_tensors", tensors), ("fsl_V1", [np.sin(NOISE), np.cos(NOISE), 0 * NOISE])):
        nibabel.Nifti1Image(np.stack(frames).T, np.eye(4)).to_filename(f"{name}.nii")
    Path("points.csv").write_text("x,y,z\n1,2,3\n")
    assert command(f"apply {line} --reference grid.nii --out new/out.nii") == 2
    assert message in capsys.readouterr().err
    assert not Path("new").exists()


def test_the_type_of_an_object_picks_its_interpolation():
    assert isinstance(rankreg.apply("near.tfm", LabelMap.read(LABELS), reference=PHANTOM), LabelMap)
    blended = rankreg.apply("near.tfm", Image.read(LABELS), reference=PHANTOM).values
    np.testing.assert_allclose(blended, array(sitk.Resample(sitk.Cast(LABELS, sitk.sitkFloat32), NEAR)), atol=1e-4)
