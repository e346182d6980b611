"""What rankreg 0.3.0 stored still opens, and means what it meant. make.py wrote the files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rankreg
from support import array, command, csv_rows, field_transform, run_bundle

STORED = Path(__file__).with_name("0.3.0")
FOUND = {name: np.array(points) for name, points in json.loads((STORED / "found.json").read_text()).items()}
PAIR = "data/images/0.nii.gz", "data/images/1.nii.gz"
TO_LPS = -1, -1, 1


@pytest.fixture(autouse=True)
def stored(here):
    shutil.copytree(STORED, here, dirs_exist_ok=True)
    for path in here.rglob("*.json"):
        path.write_text(path.read_text().replace("{here}", here.as_posix()))


def distance_mm(first, second):
    return np.linalg.norm(first - second, axis=1).mean()


def test_a_network_predicts_what_it_did():
    assert distance_mm(FOUND["network"], FOUND["points"]) > 9
    result = rankreg.register(*PAIR, model="run", refine=False)
    np.testing.assert_allclose(result.transform(FOUND["points"]), FOUND["network"], atol=0.05)


def test_a_network_is_refined_to_within_half_a_voxel_of_what_it_was():
    assert distance_mm(rankreg.register(*PAIR, model="run").transform(FOUND["points"]), FOUND["refined"]) < 4.5


def test_a_finished_run_is_evaluated_to_its_own_score():
    run_bundle("evaluating", "train", "evaluate", output_dir="run", scores_only=True, refine=False)
    dice = np.mean([float(row["dice"]) for row in csv_rows("run/evaluation/metrics.csv")])
    assert dice == pytest.approx(max(float(row["dice"] or 0) for row in csv_rows("run/log.csv")), abs=0.01)


def test_a_stopped_run_goes_on(capsys):
    network = {"network_def#width": 2, "network_def#scales": [2]}
    run_bundle("training", "train", "cascade", dataset_dir="data", output_dir="stopped_run", steps=10, **network)
    assert "Resuming from step 7" in capsys.readouterr().out
    assert json.loads(Path("stopped_run/run.json").read_text())["finished"]


def test_a_results_fields_and_plan_give_that_result():
    for field in ("result/field.nii.gz", "result/inverse_field.nii.gz"):
        in_itk = [field_transform(field).TransformPoint(point) for point in FOUND["points"] * TO_LPS]
        np.testing.assert_allclose(rankreg.compose(field)(FOUND["points"]) * TO_LPS, in_itk, atol=1e-3)
    labels = rankreg.apply("result/field.nii.gz", "data/labels/1.nii.gz", labels=True)
    np.testing.assert_array_equal(labels.array, array("result/warped_labels.nii.gz"))
    again = rankreg.register(*PAIR, plan="result/result.json")
    assert distance_mm(again.transform(FOUND["points"]), FOUND["result"]) < 0.3


def test_a_result_is_replaced_only_when_that_is_asked_for():
    line = f"register {' '.join(PAIR)} --out result"
    assert command(line) == 2
    assert command(f"{line} --overwrite") == 0
    assert not Path("result/warped_labels.nii.gz").exists()


@pytest.mark.usefixtures("cohort_in_this_process")
def test_a_cohort_keeps_its_cases_and_takes_new_ones():
    with Path("cases.csv").open("a") as cases:
        cases.write("new,data/images/2.nii.gz,data/images/3.nii.gz\n")
    rows = rankreg.run_cohort("cases.csv", "cohort")
    assert [(row["id"], row["rankreg"]) for row in rows] == [("old", "0.3.0"), ("new", rankreg.__version__)]
    field = "cohort/cases/old/field.nii.gz"
    assert Path(field).read_bytes() == (STORED / field).read_bytes()
