"""What each command calls, and what it then prints."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rankreg.errors import InputError


def register(fixed: str, moving: str, channel: list[list[str]], out: str, **options: Any) -> None:
    from rankreg.workflows.register import register_to_folder

    fixed_channels, moving_channels = zip((fixed, moving), *channel, strict=True)
    result = register_to_folder(fixed_channels, moving_channels, out, **options)
    _finish(f"Registered in {result.seconds:.2f} s.", out, result.doubts)


def apply(out: str, **options: Any) -> None:
    from rankreg.workflows.apply import apply_to_file

    apply_to_file(out=out, **options)
    print(f"Wrote {out}, in the {'moving' if options['inverse'] else 'fixed'} image's space.")


def group(images: list[str], out: str, **options: Any) -> None:
    from rankreg.workflows.group import group_to_folder

    result = group_to_folder(images, out, **options)
    _finish(f"Registered {len(result.members)} images in {result.seconds:.2f} s.", out, result.doubts)


def segment(target: str | None, out: str, leave_one_out: bool, also: list[str], **options: Any) -> None:
    from rankreg.workflows import segment as workflow

    if leave_one_out == (target is not None):
        raise InputError("give either a target or --leave-one-out")
    if leave_one_out and also:
        raise InputError("--leave-one-out writes scores only; --also needs a target")
    if leave_one_out:
        print(workflow.leave_one_out(out=out, **options), f"See {Path(out, 'scores.csv')}", sep="\n")
    else:
        result = workflow.segment_to_folder(target, out=out, also=also, **options)
        _finish(f"Segmented from {len(result.votes)} atlases in {result.seconds:.2f} s.", out, result.doubts)


def evaluate(truth: str | None, results: list[str], out: str | None, overwrite: bool, **options: Any) -> None:
    from rankreg.io.output import check_output
    from rankreg.workflows import evaluate as workflow
    from rankreg.workflows.evaluation import OUTPUTS

    if out is not None:
        check_output(out, OUTPUTS, overwrite, options["landmarks"] or ())
    evaluation = workflow.evaluate(truth, *results, **options)
    print(evaluation)
    if out is not None:
        evaluation.save(out, overwrite=overwrite)


def cohort(out: str, **options: Any) -> int:
    from rankreg.workflows.cohort import run_cohort

    statuses = [row["status"] for row in run_cohort(out=out, **options)]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in ("ok", "doubtful", "failed"))
    print(f"Cases: {counts}. See {Path(out, 'index.html')}")
    return int("failed" in statuses)


def export(run: str, out: str, **options: Any) -> None:
    from rankreg.integrations.export import export_bundle

    export_bundle(run, out, **options)
    print(f"The bundle is in {out}")


def init(folder: str, overwrite: bool) -> None:
    from rankreg.integrations.project import copy_templates

    copy_templates(folder, overwrite)
    print(f"The configs are in {Path(folder, 'configs')}, and the MONAI Label app in {Path(folder, 'label_app')}")


def _finish(done: str, out: str, doubts: Sequence[str]) -> None:
    for doubt in doubts:
        print(f"rankreg: probably failed: {doubt}", file=sys.stderr)
    print(f"{done} See {Path(out, 'report.html')}")
