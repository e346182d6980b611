"""The size of a pair's report, and the processor time that it takes.

Usage: python -m tests.benchmarks.report FIXED MOVING [MOVING_LABELS]
"""

import sys
import time

import rankreg
from rankreg.report.registration import registration_page


def main(fixed, moving, labels=None):
    result = rankreg.register(fixed, moving)
    summary, warped, labels = result.summary(), result.warped, labels and result.warp(rankreg.LabelMap.read(labels))
    for run in ("first", "second"):
        began = time.process_time()
        page = registration_page(fixed, moving, result.view(labels, warped), summary)
        print(f"{run} run: {len(page.encode()) / 1e6:.1f} MB in {time.process_time() - began:.3f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
