"""The options that several commands take, and their closing line."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

AddArgument = Callable[..., Any]

OPTIONS: dict[str, dict[str, Any]] = {
    "--out": {"metavar": "DIR", "required": True, "help": "the folder for the results"},
    "--overwrite": {"action": "store_true", "help": "replace earlier results"},
    "--transform": {"metavar": "KIND", "help": "rigid, affine or deformable (the default)"},
    "--preset": {"metavar": "NAME", "help": "fast, default, accurate or smooth"},
    "--metric": {"metavar": "NAME", "help": "correlation, mind, mi, mse or low_rank alone, in place of the blend"},
    "--subjects": {"metavar": "WORD", "help": "same (one patient) or different; found from the images by default"},
    "--contrast": {"metavar": "WORD", "help": "same or different; found from the images by default"},
    "--plan": {"metavar": "FILE", "help": "follow the plan in an earlier result.json, edited or not"},
    "--model": {"metavar": "DIR", "help": "a training run or an exported bundle, whose network improves the result"},
    "--no-refine": {"action": "store_false", "dest": "refine", "help": "stop after the network"},
    "--device": {"metavar": "NAME", "help": "cpu or cuda; by default a GPU, if there is one"},
    "--atlases": {"metavar": "DIR", "help": "a folder with images/ and labels/ of matching names"},
    "--fusion": {
        "metavar": "NAME",
        "help": "learned (the default), local, mvmm or vote",
    },
    "--most-atlases": {
        "metavar": "N",
        "type": int,
        "help": "use the N best (default 100, or down to 30 for large scans)",
    },
    "--coordinates": {"metavar": "SYSTEM", "help": "what a table's x, y and z mean: RAS (the default) or LPS"},
}
OUTPUT = ("--out", "--overwrite")
SOLVING = ("--preset", "--model", "--no-refine", "--device")
PAIRS = ("--transform", "--subjects", "--contrast", "--metric", "--plan")


def with_device(options: dict[str, Any]) -> dict[str, Any]:
    """A command takes a GPU without being asked. A function does not, as its caller may be a forked worker."""
    from rankreg.devices import choose_device

    return options | {"device": choose_device(options["device"])}


def finish(done: str, out: str, doubts: Sequence[str]) -> None:
    for doubt in doubts:
        print(f"rankreg: probably failed: {doubt}", file=sys.stderr)
    print(f"{done} See {Path(out, 'report.html')}")
