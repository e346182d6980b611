"""The `segment` command."""

from pathlib import Path
from typing import Any

from rankreg.cli.shared import OPTIONS, OUTPUT, SOLVING, AddArgument, finish, with_device
from rankreg.errors import InputError

ABOUT = "label an image from atlases"
SHARED = (*OUTPUT, "--fusion", "--most-atlases", *SOLVING)


def arguments(add: AddArgument) -> None:
    add("target", nargs="?", help="the image to label")
    add("--atlases", required=True, **OPTIONS["--atlases"])
    add("--label-names", metavar="FILE", help="a lookup table: CSV, FreeSurfer's or ITK-SNAP's")
    add("--also", metavar="NAME", action="append", default=[], help="also write probabilities, nrrd or dicom")
    add("--group-size", metavar="N", type=int, help="how many atlases a group network sees at once (default 4)")
    add("--leave-one-out", action="store_true", help="with no target: score each atlas as labelled from the others")


def run(target: str | None, out: str, leave_one_out: bool, also: list[str], **options: Any) -> None:
    from rankreg.workflows.segment import run as workflow

    if leave_one_out == (target is not None):
        raise InputError("give either a target or --leave-one-out")
    if leave_one_out and also:
        raise InputError("--leave-one-out writes scores only; --also needs a target")
    if leave_one_out:
        print(workflow.leave_one_out(out=out, **with_device(options)), f"See {Path(out, 'scores.csv')}", sep="\n")
    else:
        result = workflow.segment_to_folder(target, out=out, also=also, **with_device(options))
        finish(f"Segmented from {len(result.votes)} atlases in {result.seconds:.2f} s.", out, result.doubts)
