"""The whole `rankreg` process: its help, a first run with nothing compiled, and later runs.

Usage: python -m tests.benchmarks.startup FIXED MOVING
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time


def seconds(arguments, cache):
    began = time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run(
        [sys.executable, "-m", "rankreg", *arguments], check=True, env=environment, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        register = ["register", *sys.argv[1:3], "--out", f"{folder}/out", "--overwrite"]
        for name, arguments, runs in (
            ("--help", ["--help"], 5),
            ("first run", register, 1),
            ("later runs", register, 5),
        ):
            print(f"{name}: {statistics.median(seconds(arguments, folder) for _ in range(runs)):.2f} s", flush=True)
