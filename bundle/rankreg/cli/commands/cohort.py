"""The `cohort` command."""

from pathlib import Path
from typing import Any

from rankreg.cli.shared import OUTPUT, PAIRS, SOLVING, AddArgument

ABOUT = "register, segment or correct every case in a CSV file or a BIDS folder"
SHARED = (*OUTPUT, "--atlases", "--fusion", "--most-atlases", *PAIRS, *SOLVING)


def arguments(add: AddArgument) -> None:
    add("cases", help="a CSV file with fixed and moving columns, a target column or a series column; or a BIDS folder")
    add("--fixed", metavar="SCAN", help="in a BIDS folder: each subject's fixed scan, such as T1w, or a template file")
    add("--moving", metavar="SCAN", help="in a BIDS folder: the scans to register, such as T2w or ses-2_T1w")
    add("--target", metavar="SCAN", help="in a BIDS folder: the scans to segment, with --atlases")
    add("--workers", metavar="N", type=int, help="local processes; by default one for each GPU, or else for each core")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")


def run(out: str, **options: Any) -> int:
    from rankreg.workflows.cohort.run import run_cohort

    statuses = [row["status"] for row in run_cohort(out=out, **options)]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in ("ok", "doubtful", "failed"))
    print(f"Cases: {counts}. See {Path(out, 'index.html')}")
    return int("failed" in statuses)
