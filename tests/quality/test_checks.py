import json

import heads
import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from rankreg.cli import main
from rankreg.geometry.grid import Grid
from rankreg.quality import checks
from rankreg.quality.findings import Place
from support import SHARED, array, grid_like, itk_phantom, moved, needs_shared, with_values, write

FIXED, MOVING = (itk_phantom(seed)[0] for seed in (0, 1))
AS_IT_STARTS = {
    "transform": "deformable",
    "same_contrast": True,
    "same_subject": True,
    "stages": [
        {"stage": "deformable", "spacing_mm": 3, "iterations": 0, "step_vox": 0.5, "metrics": {"correlation": 1}}
    ],
}


def blobs(sigma_mm):
    noise = np.random.default_rng(0).random(array(FIXED).shape)
    return sitk.SmoothingRecursiveGaussian(with_values(FIXED, noise), sigma_mm)


def by_check(result):
    return {finding.check: finding for finding in result.findings}


@pytest.fixture(scope="module")
def head():
    return heads.scanned(heads.head())


@pytest.mark.parametrize("options", [{}, {"transform": "rigid"}, {"preset": "fast"}])
def test_a_good_result_raises_no_doubt(options):
    noisy = with_values(MOVING, array(MOVING) + np.random.default_rng(0).normal(0, 150, array(MOVING).shape))
    assert rankreg.register(FIXED, MOVING, **options).doubts == []
    assert rankreg.register(FIXED, noisy, **options).doubts == []


def test_a_plainly_good_result_is_not_registered_again(head, monkeypatch):
    monkeypatch.setattr(checks, "SecondOpinions", None)
    assert (
        rankreg.register(head, heads.scanned(heads.head(), heads.motion(10, 8), seed=1), transform="rigid").doubts == []
    )


@pytest.mark.parametrize("sigma_mm", [1, 4])
def test_other_anatomy_is_doubted(sigma_mm):
    assert "mismatch" in by_check(rankreg.register(FIXED, blobs(sigma_mm)))


def test_little_overlap_is_logged_unless_the_checks_are_put_off(caplog):
    far = moved(MOVING, (400, 0, 0))[0]
    result = rankreg.register(FIXED, far, initial="identity", check=False)
    assert list(by_check(result)) == ["overlap"] and not caplog.messages
    rankreg.register(FIXED, far, initial="identity")
    [warning] = caplog.records
    assert warning.levelname == "WARNING" and "hardly overlap" in warning.message and "--initial" in warning.message


def test_the_other_direction_shows_how_far_off_a_result_is(head):
    result = rankreg.register(head, moved(head, (0, 20, 0))[0], plan=AS_IT_STARTS, initial="identity")
    assert float(by_check(result)["directions"].text.split()[-3]) == pytest.approx(20, abs=0.5)


def test_a_collapse_is_found_where_it_lies(head, tmp_path):
    centre_lps = np.array([38.0, 20.0, 0.0])
    offsets = array(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, head.GetSize(), head.GetOrigin(), [3] * 3))
    offsets = offsets - centre_lps
    inwards = -0.9 * offsets * np.exp(-np.sum(offsets**2, -1, keepdims=True) / (2 * 28**2))
    field = sitk.GetImageFromArray(inwards, isVector=True)
    field.CopyInformation(head)
    result = rankreg.register(head, head, plan=AS_IT_STARTS, initial=write(field, tmp_path / "field.nii"))
    place = by_check(result)["volume"].place
    assert np.linalg.norm(place.ras_mm - centre_lps * [-1, -1, 1]) < 15  # two coarse voxels
    assert "left" in place.words
    assert {"ras_mm": place.ras_mm, "words": place.words} in [each["place"] for each in result.summary()["findings"]]


@pytest.mark.parametrize(
    ("point", "words"),
    [((0, 5, 0), "middle"), ((-40, 0, 30), "left superior part"), ((40, 80, -30), "right anterior inferior part")],
)
def test_a_place_is_named_by_the_patients_sides_however_the_scan_is_stored(point, words):
    grid = Grid.centred((100, 100, 100), np.array([[0, 0, -1], [2, 0, 0], [0, 1, 0]]), np.zeros(3))
    assert Place.within(grid, np.array(point, float)).words == f"the {words} of the fixed scan"


def test_a_mirrored_header_is_written_and_flagged_everywhere(tmp_path, capsys, caplog):
    mirrored = with_values(MOVING, array(MOVING)[:, :, ::-1])
    files = write(FIXED, tmp_path / "fixed.nii"), write(mirrored, tmp_path / "moving.nii")
    assert main(["register", *files, "--out", str(tmp_path / "out")]) == 0
    assert "probably failed: one scan fits better in mirror image" in capsys.readouterr().err
    assert not caplog.messages  # it is said once
    assert json.loads((tmp_path / "out/result.json").read_text())["probably_failed"] is True
    assert "Probably failed" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize(("contrast", "transform"), [("T1", "deformable"), ("T2", "rigid")])
def test_one_patients_head_with_left_and_right_exchanged_is_caught(contrast, transform):
    grid = grid_like((72, 82, 66), (2.3,) * 3)
    fixed = heads.scanned(heads.head(), grid=grid)
    moving = heads.scanned(heads.head(contrast), heads.motion(8, 6), grid, seed=1)
    assert rankreg.register(fixed, moving, transform=transform).doubts == []
    flipped = with_values(moving, array(moving)[:, :, ::-1])
    assert list(by_check(rankreg.register(fixed, flipped, transform=transform))) == ["mirror"]


@needs_shared
def test_a_real_head_that_is_nearly_symmetrical_is_caught_too():
    visit = SHARED / "brain_contrasts/train/p01_1"
    t2 = sitk.DICOMOrient(sitk.ReadImage(str(visit / "T2.nii.gz"), sitk.sitkFloat32), "LPS")
    result = rankreg.register(visit / "T1.nii.gz", with_values(t2, array(t2)[:, :, ::-1]), transform="rigid")
    assert list(by_check(result)) == ["mirror"]
