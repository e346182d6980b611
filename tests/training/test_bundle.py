"""The configs, run as MONAI runs them."""

import csv
import json
import shutil
import subprocess
import sys

import jsonschema
import pytest
import rankreg
import SimpleITK as sitk
import torch
from rankreg.training import SolvedPatches
from support import ROOT, SHARED, field_transform, itk_dice, make_balls, make_folder, needs_shared, run_bundle
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

CONFIGS = ROOT / "configs"
QUICK = {"validations": 1, "validation_pairs": 1, "network_def#width": 8}


def refusal(*arguments, **options):
    with pytest.raises(Exception) as caught:  # noqa: B017 (MONAI wraps the error in its own)
        run_bundle(*arguments, **options)
    error = caught.value
    while not isinstance(error, rankreg.InputError):
        error = error.__cause__
    return str(error)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def weights(folder):
    return torch.load(folder / "models/model.pt")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_balls(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run_bundle(
        "training",
        "train",
        "mvmm",
        dataset_dir=data,
        output_dir=folder,
        steps=80,
        **QUICK | {"validations": 2, "validation_pairs": 2, "network_def#width": 16},
    )
    return folder


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The settings of a run with no overlay."""
    folder = make_folder(tmp_path_factory.mktemp("plain"), range(3))
    run_bundle("training", "train", dataset_dir=folder, output_dir=folder / "run", steps=2, **QUICK)
    return json.loads((folder / "run/run.json").read_text())["settings"]


def test_training_beats_no_model_and_logs_each_term(trained):
    record, log = json.loads((trained / "run.json").read_text()), rows(trained / "log.csv")
    dice, classes = ([float(row[name]) for row in log if row[name]] for name in ("dice", "classes"))
    assert (record["before"], record["after"]) == (dice[0], max(dice[1:]))
    assert record["after"] > record["before"] + 0.02
    assert classes[-1] < classes[0] / 2
    last = next(row for row in reversed(log) if row["loss"])
    terms = ("similarity", "labels", "bending", "compression", "classes")
    assert sum(float(last[name]) for name in terms) == pytest.approx(float(last["loss"]), 1e-4)
    board = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("dice")] == pytest.approx(dice)


def test_evaluating_warns_of_scans_that_were_trained_on_under_other_names(data, trained, tmp_path, capsys):
    for kind in ("images", "labels"):
        (tmp_path / kind).mkdir()
        for old, new in (("case00", "a"), ("case13", "b")):
            shutil.copy(data / kind / f"{old}.nii.gz", tmp_path / kind / f"{new}.nii.gz")
    options = {"output_dir": trained, "scores_only": True}
    run_bundle("evaluating", "train", "evaluate", results_dir=tmp_path / "held_out", **options)
    assert "trained on" not in capsys.readouterr().err
    run_bundle("evaluating", "train", "evaluate", dataset_dir=tmp_path, results_dir=tmp_path / "seen", **options)
    assert "1 of these 2 scans were trained on" in capsys.readouterr().err


def test_evaluating_reports_the_dice_that_itk_finds(data, trained):
    run_bundle("evaluating", "train", "evaluate", output_dir=trained)
    table = rows(trained / "evaluation/metrics.csv")
    assert {row["fixed"] for row in table} == {"case12", "case13"}
    for row in table:
        moving, fixed = (sitk.ReadImage(data / f"labels/{row[role]}.nii.gz") for role in ("moving", "fixed"))
        transform = field_transform(trained / "evaluation" / "{moving}_to_{fixed}".format(**row) / "field.nii.gz")
        assert float(row["dice"]) == pytest.approx(itk_dice(transform, fixed, moving), abs=0.003)
    assert "earlier results" in refusal("evaluating", "train", "evaluate", output_dir=trained)


def test_inference_writes_on_the_fixed_grid(data, trained):
    fixed, moving = data / "images/case01.nii.gz", data / "images/case02.nii.gz"
    run_bundle(
        "inference",
        "inference",
        output_dir=trained,
        fixed=fixed,
        moving=moving,
        moving_labels=data / "labels/case02.nii.gz",
    )
    for name in ("warped", "warped_labels", "field"):
        result = sitk.ReadImage(trained / f"inference/case02_to_case01/{name}.nii.gz")
        assert result.IsSameImageGeometryAs(sitk.ReadImage(fixed))


def test_a_stopped_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch, capsys):
    options = {"dataset_dir": data, "steps": 10, "noise": "rician", "noise_sigma": 0.01, **QUICK, "validations": 3}
    run_bundle("training", "train", output_dir=tmp_path / "whole", **options)
    fetch = SolvedPatches.__getitem__
    with monkeypatch.context() as patch:
        patch.setattr(SolvedPatches, "__getitem__", lambda self, index: fetch(self, index) if index < 8 else sys.exit())
        with pytest.raises(SystemExit):
            run_bundle("training", "train", output_dir=tmp_path / "stopped", **options)
    assert "another noise" in refusal(
        "training", "train", output_dir=tmp_path / "stopped", **options | {"noise": "none"}
    )
    pair = sorted((data / "images").iterdir())[:2]
    assert any("has not finished" in note for note in rankreg.register(*pair, tmp_path / "stopped", refine=False).notes)
    capsys.readouterr()
    run_bundle("training", "train", output_dir=tmp_path / "stopped", overwrite=True, **options)
    assert "Resuming from step 7" in capsys.readouterr().out
    torch.testing.assert_close(weights(tmp_path / "stopped"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert [row["dice"] for row in rows(tmp_path / "stopped/log.csv")] == [
        row["dice"] for row in rows(tmp_path / "whole/log.csv")
    ]


@pytest.mark.slow
def test_workers_give_the_same_weights(data, tmp_path):
    for workers in (0, 2):
        options = {"steps": 3, **QUICK, "train#dataloader#num_workers": workers}
        run_bundle("training", "train", dataset_dir=data, output_dir=tmp_path / str(workers), **options)
    torch.testing.assert_close(weights(tmp_path / "2"), weights(tmp_path / "0"), rtol=0, atol=1e-5)


def test_a_stopped_retraining_keeps_the_model_and_resumes_only_on_the_same_scans(tmp_path, monkeypatch, capsys):
    data, out = make_folder(tmp_path / "data", range(3)), tmp_path / "out"
    options = {"dataset_dir": data, "output_dir": out, "steps": 4, "validations": 2, "validation_pairs": 1}
    run_bundle("training", "train", **options)
    run_bundle("inference", "inference", output_dir=out, refine=False)
    model, fetch = (out / "models/model.pt").read_bytes(), SolvedPatches.__getitem__
    with monkeypatch.context() as patch:
        patch.setattr(SolvedPatches, "__getitem__", lambda self, index: fetch(self, index) if index < 3 else sys.exit())
        for folder in (out, tmp_path / "new"):
            with pytest.raises(SystemExit):
                run_bundle("training", "train", seed=1, overwrite=True, **options | {"output_dir": folder})
    assert (out / "models/model.pt").read_bytes() == model
    monkeypatch.setattr(rankreg, "__version__", "9.0")
    run_bundle("training", "train", seed=1, overwrite=True, **options)
    assert "Resuming from step 2" in capsys.readouterr().out
    assert (out / "models/model.pt").read_bytes() != model
    assert json.loads((out / "run.json").read_text())["rankreg"][1:] == ["9.0"]
    assert [path.name[:17] for path in out.glob("[ir]*/")] == ["inference-before-"]
    scan = data / "images/case01.nii.gz"
    sitk.WriteImage(sitk.ReadImage(scan) * 2, scan)
    assert "scans have changed" in refusal("training", "train", seed=1, **options | {"output_dir": tmp_path / "new"})


def test_a_run_that_learns_nothing_says_so_and_is_not_used(data, tmp_path, capsys):
    run_bundle("training", "train", dataset_dir=data, output_dir=tmp_path, steps=1, learning_rate=300, **QUICK)
    assert "It does not help" in capsys.readouterr().out
    assert "It does not help" in (tmp_path / "report.html").read_text("utf-8")
    pair = sorted((data / "images").iterdir())[:2]
    result, plain = rankreg.register(*pair, tmp_path), rankreg.register(*pair)
    assert "no better than no model" in result.notes[0]
    assert result.transform.field.equal(plain.transform.field)
    alone = rankreg.register(*pair, tmp_path, refine=False)
    assert "of no help" in alone.notes[0]
    assert not alone.transform.displacement_mm().allclose(plain.transform.displacement_mm(), atol=1)


def test_a_finished_run_is_kept(data, trained):
    assert "earlier results" in refusal("training", "train", dataset_dir=data, output_dir=trained, overwrite="false")


def test_2d_scans_without_labels_train_into_a_new_folder_each_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(make_folder(tmp_path / "slices", plane=8) / "labels")
    for _ in range(2):
        run_bundle("training", "train", dataset_dir="slices", steps=10, **QUICK)
    first, second = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*/run.json"))
    assert first == second
    assert first["metric"] == "correlation"
    assert first["after"] != first["before"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"noise": "ricain"}, "rician"), ({"max_minutes": "ten"}, "max_minutes"), ({"rank": 48}, "removes nothing")],
)
def test_a_bad_setting_is_refused_before_anything_is_written(data, tmp_path, options, message):
    assert message in refusal("training", "train", dataset_dir=data, output_dir=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--max_minute", "1"], "did you mean '--max_minutes'"), (["--dataset_dir", "1_2"], "1_2: holds no scans")],
)
@pytest.mark.slow
def test_the_command_ends_in_one_line(tmp_path, options, message):
    (tmp_path / "1_2").mkdir()
    command = [
        sys.executable,
        "-m",
        "monai.bundle",
        "run",
        "training",
        "--config_file",
        CONFIGS / "train.json",
        *options,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["1_2"]


@pytest.mark.parametrize(
    "overlay", ["mse", "ncc", "gaussian", "rician", "cascade", "paper", "cardiac", "kidney_left", "kidney_right"]
)
def test_each_overlay_trains_and_changes_the_run(plain, tmp_path, overlay):
    options = {"dataset_dir": plain["dataset_dir"], "steps": 2, **QUICK} | ({"rank": 8} if overlay == "paper" else {})
    run_bundle("training", "train", overlay, output_dir=tmp_path, **options)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["finished"]
    assert record["settings"] != plain


@needs_shared
def test_the_metadata_follows_the_bundle_schema():
    jsonschema.validate(
        *(json.loads(path.read_text()) for path in (CONFIGS / "metadata.json", SHARED / "bundle_meta_schema.json"))
    )
