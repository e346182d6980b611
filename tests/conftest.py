from concurrent.futures import ThreadPoolExecutor

import pytest
from rankreg.workflows.cohort import case, workers


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cohort_in_this_process(monkeypatch):
    monkeypatch.setattr(workers, "_process", lambda stack, gpu: stack.enter_context(ThreadPoolExecutor(1)))
    monkeypatch.setattr(case.torch, "set_num_threads", lambda _: None)
