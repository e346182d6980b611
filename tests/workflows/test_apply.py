"""`rankreg apply`, against SimpleITK."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from rankreg.cli import main
from support import array, csv_rows, field_on, grid_like, itk_phantom, smooth_warp, with_values, write

MOVING, LABELS = itk_phantom(0)
GRID = grid_like((40, 36, 20), (3, 3.5, 4), (0.1, -0.1, 0.3), flips=(-1, 1, 1))
WARP = smooth_warp(MOVING, 0, 8)
AFFINE = sitk.AffineTransform([1.05, 0.1, 0, -0.08, 0.95, 0, 0, 0.05, 1], (5, -3, 2), (4, 4, 4))
WHOLE = sitk.CompositeTransform([AFFINE, WARP])  # the warp first, as ANTs has it


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in {
        "moving": MOVING,
        "labels": LABELS * 50,
        "grid": GRID,
        "field": field_on(GRID, WHOLE),
        "1Warp": field_on(GRID, WARP),
    }.items():
        write(image, f"{name}.nii.gz")
    sitk.WriteTransform(AFFINE, "0GenericAffine.mat")
    sitk.WriteTransform(WHOLE, "spline.tfm")
    sitk.WriteTransform(
        sitk.CompositeTransform([AFFINE, sitk.DisplacementFieldTransform(field_on(GRID, WARP))]), "Composite.h5"
    )


def apply(command):
    return main(["apply", *command.split()])


@pytest.mark.parametrize(
    ("transform", "truth"),
    [
        ("field.nii.gz", WHOLE),
        ("--then 0GenericAffine.mat 1Warp.nii.gz", WHOLE),
        ("Composite.h5", WHOLE),
        ("--reference grid.nii.gz spline.tfm", WHOLE),
        ("--reference grid.nii.gz 0GenericAffine.mat", AFFINE),
    ],
)
def test_images_and_labels_go_where_itk_puts_them(transform, truth):
    assert apply(f"{transform} moving.nii.gz --out image.nrrd") == 0
    assert apply(f"{transform} labels.nii.gz --labels --out out.nii") == 0
    assert sitk.ReadImage("image.nrrd").IsSameImageGeometryAs(GRID, 1e-4, 1e-5)
    assert np.mean(abs(array("image.nrrd") - array(sitk.Resample(MOVING, GRID, truth))) > 0.5) < 1e-3
    assert np.mean(array("out.nii") != array(sitk.Resample(LABELS * 50, GRID, truth, sitk.sitkNearestNeighbor))) < 1e-3


def test_a_one_slice_field_gives_one_slice():
    files = [write(itk_phantom(n)[0][:, :, 14:15], f"{n}.nii") for n in (0, 1)]
    assert main(["register", *files, "--out", "out"]) == apply("out/field.nii.gz 1.nii --out again.nii") == 0
    np.testing.assert_allclose(array("again.nii"), array("out/warped.nii.gz"), atol=0.5)


def test_a_chain_may_start_with_a_linear_transform():
    Path("p.csv").write_text("l,p,s\n4,-3,2\n")
    assert apply("0GenericAffine.mat p.csv --inverse --then 1Warp.nii.gz --then 1Warp.nii.gz --out q.csv") == 0
    expected = sitk.CompositeTransform([WARP, WARP, AFFINE]).TransformPoint((4, -3, 2))
    np.testing.assert_allclose(list(map(float, csv_rows("q.csv")[0].values())), expected, atol=0.1)


def test_the_inverse_undoes_the_map():
    write(sitk.Resample(MOVING, GRID, WHOLE), "warped.nii")
    assert apply("field.nii.gz warped.nii --inverse --reference moving.nii.gz --out back.nii") == 0
    inner = np.s_[9:19, 12:28, 12:28]
    assert np.corrcoef(array("back.nii")[inner].ravel(), array(MOVING)[inner].ravel())[0, 1] > 0.97


def test_a_bright_voxel_and_its_landmark_end_at_the_same_place():
    spot = np.zeros(array(MOVING).shape, np.float32)
    spot[15, 24, 13] = 1000
    write(sitk.SmoothingRecursiveGaussian(with_values(MOVING, spot), 4), "spot.nii")
    x, y, z = MOVING.TransformIndexToPhysicalPoint((13, 24, 15))
    Path("spot.csv").write_text(f"Name,X,Y,Z,note\n007,{-x},{-y},{z},=1+1\n")
    assert apply("field.nii.gz spot.nii --out moved.nii") == apply("field.nii.gz spot.csv --out moved.csv") == 0
    weights = array("moved.nii") ** 2
    centre = GRID.TransformContinuousIndexToPhysicalPoint(
        (np.indices(weights.shape) * weights).sum((1, 2, 3))[::-1] / weights.sum()
    )
    [row] = csv_rows("moved.csv")
    found = np.array([-float(row["X"]), -float(row["Y"]), float(row["Z"])])
    assert np.linalg.norm(found - centre) < 0.5
    assert np.linalg.norm(found - (x, y, z)) > 4
    assert (row["Name"], row["note"]) == ("007", "'=1+1")


def test_markups_follow_itks_point_map_and_keep_their_kind():
    points = [{"label": "a", "position": [10, -5, 8]}, {"label": "unplaced", "positionStatus": "undefined"}]
    Path("in.mrk.json").write_text(
        json.dumps({"markups": [{"type": "Curve", "coordinateSystem": "LPS", "controlPoints": points}]})
    )
    assert apply("field.nii.gz in.mrk.json --inverse --out there.mrk.json") == 0
    [markup] = json.loads(Path("there.mrk.json").read_text())["markups"]
    assert markup["type"] == "Curve"
    np.testing.assert_allclose(markup["controlPoints"][0]["position"], WHOLE.TransformPoint((10, -5, 8)), atol=0.05)
    assert apply("field.nii.gz there.mrk.json --out back.fcsv") == 0
    np.testing.assert_allclose(
        np.array(Path("back.fcsv").read_text().splitlines()[-1].split(",")[1:4], float), (10, -5, 8), atol=0.01
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("field.nii.gz moving.nii.gz --out moving.nii.gz --overwrite", "would be replaced"),
        ("field.nii.gz moving.nii.gz --out labels.nii.gz", "--overwrite"),
        ("moving.nii.gz labels.nii.gz --out new.nii", "not a displacement field"),
        ("0GenericAffine.mat moving.nii.gz --out new.nii", "--reference"),
        ("field.nii.gz moving.nii.gz --inverse --out new.nii", "--reference"),
        ("field.nii.gz moving.nii.gz --labels --out new.nii", "intensity image"),
        ("0GenericAffine.mat flat.csv --out new.csv", "no z column"),
        ("field.nii.gz far.csv --inverse --out new.csv", "no point lies within"),
    ],
)
def test_bad_input_is_refused(capsys, command, message):
    Path("far.csv").write_text("x,y,z\n900,0,0\n")
    Path("flat.csv").write_text("x,y,z_pos\n1,2,3\n")
    assert apply(command) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("new.*"))
