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
from support import (
    ROOT,
    array,
    as_itk,
    csv_rows,
    itk_dice,
    itk_phantom,
    make_folder,
    mean_dice,
    run_bundle,
    with_values,
    write,
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("data"))


def alone(folder, change=lambda image: image):
    """What a network with no refinement gains on subjects that were held out, in Dice as ITK finds it."""
    (fixed, truth), (moving, labels) = (itk_phantom(seed, (16, 24, 24), 6.0) for seed in (12, 13))
    result = rankreg.register(fixed, change(moving), folder, refine=False)
    assert not any("not used" in note for note in result.notes)
    return itk_dice(as_itk(result.transform, folder), truth, labels) - itk_dice(sitk.Transform(), truth, labels)


def train(data, folder, *overlays, **options):
    run_bundle(
        "training",
        "train",
        *overlays,
        dataset_dir=data,
        output_dir=folder,
        validations=1,
        validation_pairs=1,
        **options,
    )


@pytest.mark.parametrize("overlays", [[], ["mvmm", "labels_only"], ["weakly"], ["mvmm", "slices"]], ids="+".join)
def test_each_loss_teaches_the_papers_form_to_register(data, tmp_path, overlays):
    options = {"label_sigma_vox": 0.5, "bending_weight": 0.05} if "labels_only" in overlays else {}
    train(data, tmp_path, "cascade", *overlays, steps=60 if overlays else 120, **options)
    assert alone(tmp_path) > 0.05


@pytest.mark.parametrize("implicit", [False, True])
def test_a_group_network_segments_and_builds_a_template(data, tmp_path, implicit):
    train(data, tmp_path, "cascade", "mvmm", "group", steps=50, implicit=implicit)
    subjects = [itk_phantom(seed, (16, 24, 24), 6.0) for seed in range(20, 26)]
    labels = rankreg.segment(subjects[0][0], subjects[1:], tmp_path, refine=False, fusion="mvmm", group_size=5).labels
    assert mean_dice(array(subjects[0][1]), labels.array) > 0.7
    group = rankreg.register_group([image for image, _ in subjects], tmp_path, refine=False)
    first, second = (
        transform.warp(rankreg.LabelMap.read(each[1])).array
        for transform, each in zip(group.transforms[:2], subjects, strict=False)
    )
    assert mean_dice(first, second) > mean_dice(array(subjects[0][1]), array(subjects[1][1])) + 0.1


@pytest.mark.parametrize("overlays", [["mvmm", "slices"], ["weakly", "group"]], ids="+".join)
def test_the_default_network_trains_on_slices_and_on_groups(data, tmp_path, overlays):
    train(data, tmp_path, *overlays, steps=2)
    assert alone(tmp_path) > 0.1


def test_only_the_papers_form_has_an_implicit_space(data, tmp_path):
    with pytest.raises(RuntimeError) as refusal:
        train(data, tmp_path / "run", "group", implicit=True)
    assert "add configs/cascade.json" in str(rankreg.errors.users_error(refusal.value))


def test_moving_scans_can_come_from_a_folder_of_another_contrast(data, tmp_path):
    def inverted(image):
        return with_values(image, 1000 - array(image))

    other, run = make_folder(tmp_path / "other", range(30, 38)), tmp_path / "run"
    for path in (other / "images").iterdir():
        write(inverted(sitk.ReadImage(path)), path)
    train(data, run, "mvmm", moving_dataset_dir=other, steps=5)
    assert alone(run, inverted) > 0.1
    run_bundle("evaluating", "train", "evaluate", output_dir=run, scores_only=True)
    rows = csv_rows(run / "evaluation/metrics.csv")
    assert {row["fixed"] for row in rows} == {"case12", "case13"}
    assert {row["moving"] for row in rows} <= {"case36", "case37"}
    assert all(0 <= float(row["hd95_mm"]) <= float(row["hausdorff_mm"]) for row in rows)


def test_a_label_loss_needs_labels(data, tmp_path):
    shutil.copytree(data / "images", tmp_path / "images")
    with pytest.raises(RuntimeError) as refusal:
        run_bundle("training", "train", "mvmm", dataset_dir=tmp_path, output_dir=tmp_path / "run")
    assert "needs labels" in str(rankreg.errors.users_error(refusal.value))


@pytest.mark.slow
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
        batch_size=2,
        device="cpu",
    )
    first, second = (
        torch.load(folder / "models/model.pt")["corrector.head.weight"] for folder in (two, tmp_path / "one")
    )
    assert first.any()
    assert np.linalg.norm(first - second) < 0.02 * np.linalg.norm(first)
