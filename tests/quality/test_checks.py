import json

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
from rankreg.cli import main
from support import array, itk_phantom, moved, with_values, write

FIXED, MOVING = (itk_phantom(seed)[0] for seed in (0, 1))


def blobs(sigma_mm):
    noise = np.random.default_rng(0).random(array(FIXED).shape)
    return sitk.SmoothingRecursiveGaussian(with_values(FIXED, noise), sigma_mm)


@pytest.mark.parametrize("options", [{}, {"transform": "rigid"}, {"preset": "fast"}])
def test_a_good_result_raises_no_doubt(options):
    noisy = with_values(MOVING, array(MOVING) + np.random.default_rng(0).normal(0, 150, array(MOVING).shape))
    assert rankreg.register(FIXED, MOVING, **options).doubts == []
    assert rankreg.register(FIXED, noisy, **options).doubts == []


def test_other_anatomy_and_no_overlap_are_doubted():
    assert rankreg.register(FIXED, blobs(1)).doubts
    assert rankreg.register(FIXED, blobs(4)).doubts
    assert "hardly overlap" in rankreg.register(FIXED, moved(MOVING, (400, 0, 0))[0], initial="identity").doubts[0]


def test_a_mirrored_header_is_written_and_flagged_everywhere(tmp_path, capsys):
    mirrored = with_values(MOVING, array(MOVING)[:, :, ::-1])
    files = write(FIXED, tmp_path / "fixed.nii"), write(mirrored, tmp_path / "moving.nii")
    assert main(["register", *files, "--out", str(tmp_path / "out")]) == 0
    assert "probably failed: one scan fits better in mirror image" in capsys.readouterr().err
    assert json.loads((tmp_path / "out/result.json").read_text())["probably_failed"] is True
    assert "Probably failed" in (tmp_path / "out/report.html").read_text("utf-8")
