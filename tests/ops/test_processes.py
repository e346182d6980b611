"""Kernels in forked workers and in threads, their cache, and a caller's precision."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rankreg
import torch
from rankreg.devices import full_precision
from support import field_on, itk_phantom, smooth_warp, write

SCRIPT = """
import multiprocessing, os, torch
from concurrent.futures import ThreadPoolExecutor
from rankreg.ops.sampling import sample

torch.set_num_threads(2)
source, field = torch.rand(1, 1, 48, 48, 48), torch.rand(1, 3, 48, 48, 48)

def job(_):
    return (sample(source, field) * 2).numpy()

first = job(0)
with ThreadPoolExecutor(4) as threads:
    results = list(threads.map(job, range(200)))
with multiprocessing.get_context("fork").Pool(1) as pool:
    results += pool.map_async(job, range(2)).get(100)
assert all((result == first).all() for result in results)
os._exit(0)  # on one core, numba's TBB layer hangs on leaving any process that has forked
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is Linux's")
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_and_forked_workers_give_the_same_result(layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_a_kernel_is_compiled_again_when_a_helper_in_another_file_changes(here):
    Path("outer.py").write_text("from inner import step\ndef kernel(x):\n    return step(x)\n")
    script = (
        "import outer; from rankreg.ops.compiling import compiled\n"
        "kernel = compiled(outer.kernel, False); print(kernel(1), len(kernel.stats.cache_hits))"
    )
    answers = []
    for change in (1, 1, 2):
        Path("inner.py").write_text(f"import numba\n@numba.njit\ndef step(x):\n    return x + {change}\n")
        answers.append(subprocess.check_output([sys.executable, "-B", "-c", script], text=True).split())
    assert answers == [["2", "0"], ["2", "1"], ["3", "0"]]


def test_a_callers_autocast_and_tf32_change_no_result_and_are_left_as_they_were(here):
    image, small = itk_phantom(0)[0], [itk_phantom(seed, (12, 16, 16), 9.0) for seed in range(3)]
    write(field_on(image, smooth_warp(image, 0, 8)), "field.nii")

    def results():
        transform = rankreg.compose("field.nii")
        found = rankreg.register(small[0][0], small[1][0]).transform.displacement_mm()
        doubt = rankreg.segment(small[0][0], small[1:]).uncertainty.values
        return found, doubt, rankreg.apply("field.nii", image).values, transform.inverse().displacement_mm()

    exact = results()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            found = results()
            factor = torch.rand(64, 64)
            with full_precision():
                product = factor @ factor
            assert (factor @ factor).dtype == torch.bfloat16
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(found, exact, rtol=0, atol=0)
    np.testing.assert_allclose(product, factor.double() @ factor.double(), rtol=1e-5)
