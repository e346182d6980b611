"""Training with labels, on groups, on slices, across contrasts, and in two processes."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import rankreg
import SimpleITK as sitk
import torch
from support import ROOT, array, csv_rows, itk_phantom, make_folder, mean_dice, run_bundle, with_values, write


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("data"))


def gain(folder):
    record = json.loads((folder / "run.json").read_text())
    return record["after"] - record["before"]


@pytest.mark.parametrize("overlays", [["mvmm", "labels_only"], ["weakly"], ["mvmm", "slices"]], ids="+".join)
def test_label_losses_learn(data, tmp_path, overlays):
    options = {"label_sigma_vox": 0.5, "bending_weight": 0.05} if "labels_only" in overlays else {}
    run_bundle(
        "training", "train", *overlays, dataset_dir=data, output_dir=tmp_path, steps=70, validations=1, **options
    )
    assert gain(tmp_path) > 0.05


@pytest.mark.parametrize("implicit", [False, True])
def test_a_group_network_segments_and_builds_a_template(data, tmp_path, implicit):
    run_bundle(
        "training",
        "train",
        "mvmm",
        "group",
        dataset_dir=data,
        output_dir=tmp_path,
        steps=50,
        validations=1,
        implicit=implicit,
    )
    assert gain(tmp_path) > 0.05
    subjects = [itk_phantom(seed, (16, 24, 24), 6.0) for seed in range(20, 26)]
    labels = rankreg.segment(subjects[0][0], subjects[1:], tmp_path, refine=False, fusion="mvmm", group_size=5).labels
    assert mean_dice(array(subjects[0][1]), labels.array) > 0.7
    group = rankreg.register_group([image for image, _ in subjects], tmp_path)
    first, second = (
        transform.warp(rankreg.LabelMap.read(each[1])).array
        for transform, each in zip(group.transforms[:2], subjects, strict=False)
    )
    assert mean_dice(first, second) > mean_dice(array(subjects[0][1]), array(subjects[1][1])) + 0.1


def test_moving_scans_can_come_from_a_folder_of_another_contrast(data, tmp_path):
    other = make_folder(tmp_path / "other", range(30, 38))
    for path in (other / "images").iterdir():
        write(with_values(sitk.ReadImage(path), 1000 - array(path)), path)
    run_bundle(
        "training",
        "train",
        "mvmm",
        dataset_dir=data,
        moving_dataset_dir=other,
        output_dir=tmp_path / "run",
        steps=60,
        validations=1,
    )
    assert gain(tmp_path / "run") > 0.05
    run_bundle("evaluating", "train", "evaluate", output_dir=tmp_path / "run", scores_only=True)
    rows = csv_rows(tmp_path / "run/evaluation/metrics.csv")
    assert {row["fixed"] for row in rows} == {"case12", "case13"}
    assert {row["moving"] for row in rows} <= {"case36", "case37"}
    assert all(0 < float(row["hd95_mm"]) <= float(row["hausdorff_mm"]) for row in rows)


def test_a_label_loss_needs_labels(data, tmp_path):
    shutil.copytree(data / "images", tmp_path / "images")
    with pytest.raises(RuntimeError) as refusal:
        run_bundle("training", "train", "mvmm", dataset_dir=tmp_path, output_dir=tmp_path / "run")
    assert "needs labels" in str(rankreg.errors.users_error(refusal.value))


def test_two_processes_train_as_one_with_twice_the_batch(data, tmp_path):
    """With plain gradient descent, equal weights mean equal gradients."""
    (tmp_path / "sgd.json").write_text(
        json.dumps({"optimizer": {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 20}})
    )
    configs = [str(ROOT / "configs/train.json"), str(tmp_path / "sgd.json"), str(ROOT / "configs/multi_gpu.json")]
    options = ["--dataset_dir", data, "--steps", "3", "--validations", "1", "--device", "cpu", "--config_file"]
    torchrun = [
        "torch.distributed.run",
        "--nproc_per_node",
        "2",
        "--rdzv_backend",
        "c10d",
        "--rdzv_endpoint",
        "127.0.0.1:0",
        "--local_addr",
        "127.0.0.1",
        "-m",
    ]
    command = [sys.executable, "-m", *torchrun, "monai.bundle", "run", "training", *options, str(configs)]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr
    [two] = (tmp_path / "runs").iterdir()  # a second writer would have made a second folder
    assert run.stdout.count("The model is in") == 1
    from monai import bundle

    bundle.run(
        "training",
        config_file=configs[:2],
        dataset_dir=str(data),
        output_dir=str(tmp_path / "one"),
        steps=3,
        validations=1,
        batch_size=4,
        device="cpu",
    )
    assert gain(two) > 0
    assert gain(two) == pytest.approx(gain(tmp_path / "one"), abs=2e-3)
    first, second = (torch.load(folder / "models/model.pt")["affine.head.weight"] for folder in (two, tmp_path / "one"))
    assert np.linalg.norm(first - second) < 0.02 * np.linalg.norm(first)
