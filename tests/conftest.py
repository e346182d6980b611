import gc
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from rankreg.workflows.cohort import case, workers


def pytest_collection_finish():
    gc.freeze()  # each collection would walk all that torch and MONAI have imported
    if "PYTEST_XDIST_WORKER" in os.environ:  # files run side by side, each on one core
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cohort_in_this_process(monkeypatch):
    monkeypatch.setattr(workers, "_process", lambda stack, gpu: stack.enter_context(ThreadPoolExecutor(1)))
    monkeypatch.setattr(case.torch, "set_num_threads", lambda _: None)
