import json

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
import torch
from monai import metrics
from rankreg.cli import main
from support import array, csv_rows, grid_like, itk_phantom, offsets, with_values, write

GRID = grid_like((40, 40, 28), (1, 1.5, 3), (0.2, 0.1, -0.3))


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_monais_in_millimetres(seed):
    truth, guess = (array(itk_phantom(seed + n)[1]) for n in (0, 5))
    [cases] = rankreg.evaluate(with_values(GRID, truth), with_values(GRID, guess)).scores.values()
    for score in cases["truth"]:
        pair = [torch.from_numpy(each == score.label)[None, None] for each in (guess, truth)]
        options = {"include_background": True, "spacing": (3.0, 1.5, 1.0)}
        assert score.dice == pytest.approx(float(metrics.compute_dice(*pair)), abs=1e-6)
        assert score.hausdorff_mm == pytest.approx(
            float(metrics.compute_hausdorff_distance(*pair, **options)), abs=1e-3
        )
        assert score.hd95_mm == pytest.approx(
            float(metrics.compute_hausdorff_distance(*pair, percentile=95, **options)), abs=1e-3
        )
        assert score.mean_surface_mm == pytest.approx(
            float(metrics.compute_average_surface_distance(*pair, symmetric=True, **options)), abs=1e-3
        )


def test_faults_are_named_and_methods_compared(tmp_path, capsys):
    for name in ("truth", "good", "poor"):
        (tmp_path / name).mkdir()
    for n in range(7):
        labels = np.zeros(GRID.GetSize()[::-1], np.uint8)
        labels[5:15, 5:15, 5:25], labels[20:, 20:, 20:] = n > 0, 2 * (n > 0)
        poor = {1: labels * (labels != 2), 2: np.where(labels == 2, 7, labels)}.get(n, np.roll(labels, n, 2))
        for name, values in (("truth", labels), ("good", labels), ("poor", poor))[: 2 if n == 3 else 3]:
            write(with_values(GRID, values), tmp_path / name / f"{n}.nii.gz")
    assert (
        main(
            ["evaluate", *(str(tmp_path / name) for name in ("truth", "good", "poor")), "--out", str(tmp_path / "out")]
        )
        == 0
    )
    rows = {
        (row["case"], row["label"]): row
        for row in csv_rows(tmp_path / "out/scores.csv")
        if row["method"].endswith("poor")
    }
    found = [
        [rows[key][column] for column in ("status", "dice", "hd95_mm")]
        for key in (("0", ""), ("1", "2"), ("2", "7"), ("3", "1"), ("4", "1"))
    ]
    assert found[:4] == [["empty", "", ""], ["missed", "0.0", ""], ["spurious", "0.0", ""], ["no result", "0.0", ""]]
    assert list(map(float, found[4][1:])) == pytest.approx([0.8, 4])
    [comparison] = json.loads((tmp_path / "out/evaluation.json").read_text())["comparisons"]
    assert (comparison["cases"], comparison["wilcoxon_p"]) == (6, pytest.approx(2 / 2**6))
    assert "missed: 2; spurious: 1; no result: 2; empty cases: 1" in capsys.readouterr().out


def test_a_scaling_has_its_jacobian_and_landmark_error(tmp_path):
    field = sitk.GetImageFromArray(offsets(sitk.ScaleTransform(3, [1.1] * 3), GRID), isVector=True)
    field.CopyInformation(GRID)
    (tmp_path / "fixed.csv").write_text("label,x,y,z\na,10,0,0\nb,0,0,20\n")
    (tmp_path / "moving.csv").write_text("label,l,p,s\nB,0,0,22\na,-11,3,0\n")
    result = rankreg.evaluate(
        field=write(field, tmp_path / "field.nii"), landmarks=[tmp_path / "fixed.csv", tmp_path / "moving.csv"]
    )
    assert result.jacobian == pytest.approx({"min": 1.331, "max": 1.331, "log_sd": 0, "folded": 0}, abs=1e-3)
    assert [row["after_mm"] for row in result.landmarks] == pytest.approx([3, 0], abs=1e-3)
