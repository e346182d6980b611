"""The throughput and memory of a long cohort of hippocampus pairs, beside one worker on the first tenth of it.

Usage: python -m tests.benchmarks.cohort [PAIRS]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from tests.support import SHARED


def run(folder, pairs, *options):
    """Cases a second, once the workers have started, and the memory of all processes after each tenth."""
    scans = sorted((SHARED / "hippocampus/train/images").iterdir())
    lines = (f"{n},{scans[n % len(scans)]},{scans[(7 * n + n // len(scans) + 3) % len(scans)]}" for n in range(pairs))
    (folder / f"{pairs}.csv").write_text("\n".join(["id,fixed,moving", *lines]))
    out, megabytes = folder / str(pairs), []
    process = psutil.Popen(
        [sys.executable, "-m", "rankreg", "cohort", folder / f"{pairs}.csv", "--out", out, *options],
        stdout=subprocess.DEVNULL,
    )
    while process.poll() is None:
        if (out / "cases" / str(int((len(megabytes) + 0.5) * pairs / 10))).exists():
            megabytes.append(sum(each.memory_info().rss for each in (process, *process.children())) >> 20)
        time.sleep(0.2)
    assert process.returncode == 0
    ends = [path.stat().st_mtime for path in out.glob("cases/*/case.json")]
    return (pairs - 1) / np.ptp(ends), megabytes


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as scratch:
        (alone, _), (together, memory) = run(Path(scratch), count // 10, "--workers", "1"), run(Path(scratch), count)
    print(f"{together:.1f} cases a second, against {alone:.1f} for one worker: {together / alone:.2f}×. MB: {memory}")
