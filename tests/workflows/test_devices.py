"""Which processor a command takes. The GPUs here are pretended; tests/test_gpu.py uses a real one."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from rankreg.workflows.cohort import case, workers
from support import command, csv_rows, itk_phantom, write


@pytest.fixture(autouse=True)
def three_gpus(here, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)


@pytest.mark.parametrize(
    ("line", "function"),
    [
        ("register a b", "register.run.register_to_folder"),
        ("group a b", "group.group_to_folder"),
        ("motion a", "motion.run.motion_to_folder"),
        ("segment a --atlases b", "segment.run.segment_to_folder"),
    ],
)
def test_a_command_takes_a_gpu_unless_it_is_told_otherwise(line, function, monkeypatch, capsys):
    taken = []

    def run_out_of_memory(*_, device, **__):
        taken.append(device.type)
        raise torch.OutOfMemoryError

    monkeypatch.setattr(f"rankreg.workflows.{function}", run_out_of_memory)
    assert [command(f"{line} --out out {option}") for option in ("", "--device cpu")] == [2, 2]
    assert taken == ["cuda", "cpu"]
    assert "--device cpu" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "gpus", "device"),
    [("", [0, 1, 2], "cuda"), ("--workers 4", [0, 1, 2, 0], "cuda"), ("--workers 2 --device cpu", [None] * 2, "cpu")],
)
def test_a_cohort_deals_its_workers_out_over_the_gpus(option, gpus, device, monkeypatch):
    started = []

    def thread(stack, gpu):
        started.append(gpu)
        return stack.enter_context(ThreadPoolExecutor(1))

    def name_the_device(device, **_):
        raise ValueError(device)

    monkeypatch.setattr(workers, "_process", thread)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setitem(case._WORK, "register", name_the_device)
    Path("cases.csv").write_text(f"fixed,moving\n{write(itk_phantom()[0], 'a.nii')},a.nii\n")
    assert command(f"cohort cases.csv --out out {option}") == 1
    assert started == gpus
    assert csv_rows("out/summary.csv")[0]["message"] == f"ValueError: {device}"
