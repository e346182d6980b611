import csv

import numpy as np
import pytest
from monai import bundle
from rankreg.studies.tables import comparison_table
from support import ROOT, csv_rows, make_folder, run_bundle


def test_a_star_needs_a_significant_win_over_every_rival():
    base = np.linspace(0.5, 0.7, 8)
    gains = 0.01 * np.arange(1, 9)
    methods = {
        "A": {"dice": base, "dice_1": base},
        "B": {"dice": base, "dice_1": base + gains * [3, -1, 3, -1, 3, -1, 1, 1]},
        "LRR": {"dice": base + gains, "dice_1": base + gains},
    }
    rows = comparison_table({"clean": methods}, "LRR").splitlines()
    assert rows[2] == "| clean | A | 60.0 (7.0) | 60.0 (7.0) | 0.0078 |"  # eight wins in eight: p = 2 / 2⁸
    assert rows[4] == "| clean | LRR | 64.5 (9.4) | 64.5 (9.4)* |  |"


@pytest.mark.slow
def test_the_study_scores_by_target_and_repeats_no_finished_run(tmp_path):
    options = {
        "config_file": str(ROOT / "configs/study.json"),
        "bundle_root": str(ROOT),
        "dataset_dir": str(make_folder(tmp_path / "train", range(6))),
        "test_dir": str(make_folder(tmp_path / "test", range(6, 9))),
        "output_dir": str(tmp_path / "study"),
        "steps": 3,
        "bending_weights": {"MSE": [0.1], "NCC": [1], "LRR": [0.1, 1]},
        "noises": ["rician"],
        "sigmas": [0.1],
        "ranks": [0.25],
        "rank_sigmas": [0.2],
        "workers": 1,
    }
    bundle.run("study", **options)
    page = (tmp_path / "study/results.md").read_text("utf-8")
    [table] = tmp_path.glob("study/runs/mse*/evaluation/metrics.csv")
    rows = list(csv.DictReader(table.read_text().splitlines()))
    targets = [
        np.mean([float(row["dice"]) for row in rows if row["fixed"] == name]) for name in {row["fixed"] for row in rows}
    ]
    assert (len(rows), len(targets)) == (6, 3)
    line = next(line for line in page.splitlines() if "| MSE |" in line)
    assert f"{100 * np.mean(targets):.1f} ({100 * np.std(targets, ddof=1):.1f})" in line
    assert {path.name for path in tmp_path.glob("study/*.png")} == {"rank_noise.png", "projection.png"}

    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("study/runs/**/*.*")}
    bundle.run("study", **options)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("study/runs/**/*.*")} == written
    with pytest.raises(RuntimeError) as refusal:
        bundle.run("study", **options | {"steps": 4})
    assert "other settings" in str(refusal.value.__cause__)


@pytest.mark.slow
def test_the_mvmm_study_makes_its_table_and_figures(tmp_path):
    folders = {
        "dataset_dir": make_folder(tmp_path / "train", range(8)),
        "test_dir": make_folder(tmp_path / "test", range(8, 11)),
    }
    sizes = {
        "steps": 1,
        "workers": 1,
        "pairs": 3,
        "bending_weights": [2],
        "atlases": 2,
        "group_sizes": [1, 2],
        "rounds": [2],
    }
    run_bundle("study", "mvmm_study", bundle_root=ROOT, output_dir=tmp_path / "study", **folders, **sizes)
    page = (tmp_path / "study/results.md").read_text("utf-8")
    rows = csv_rows(tmp_path / "study/across/runs/mvmm-appearance_ecc/evaluation/metrics.csv")
    dice, distances = ([float(row[name]) for row in rows] for name in ("dice", "hausdorff_mm"))
    assert f"ECC | {100 * np.mean(dice):.1f} ({100 * np.std(dice, ddof=1):.1f}) | {np.mean(distances):.2f}" in page
    assert page.count("| majority vote |") == 2
    assert {path.name for path in tmp_path.glob("study/*.png")} == {"appearance.png", "groups.png"}
