"""The commands' arguments."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

import rankreg
from rankreg.cli import commands
from rankreg.errors import InputError, unknown

_OPTIONS: dict[str, dict[str, Any]] = {
    "--out": {"metavar": "DIR", "required": True, "help": "the folder for the results"},
    "--overwrite": {"action": "store_true", "help": "replace earlier results"},
    "--transform": {"metavar": "KIND", "help": "rigid, affine or deformable (the default)"},
    "--preset": {"metavar": "NAME", "help": "fast, default, accurate or smooth"},
    "--metric": {"metavar": "NAME", "help": "correlation, mind, mi, mse or low_rank alone, in place of the blend"},
    "--plan": {"metavar": "FILE", "help": "follow the plan in an earlier result.json, edited or not"},
    "--model": {"metavar": "DIR", "help": "a training run or an exported bundle, whose network goes first"},
    "--no-refine": {"action": "store_false", "dest": "refine", "help": "stop after the network"},
    "--device": {"metavar": "NAME", "help": "cpu (the default) or cuda"},
    "--atlases": {"metavar": "DIR", "help": "a folder with images/ and labels/ of matching names"},
    "--fusion": {
        "metavar": "NAME",
        "help": "learned (the default), local, mvmm or vote (the default across contrasts)",
    },
    "--most-atlases": {"metavar": "N", "type": int, "help": "use the N that fit best (default 30)"},
    "--coordinates": {"metavar": "SYSTEM", "help": "what a table's x, y and z mean: RAS (the default) or LPS"},
}
_OUTPUT, _SOLVING = ("--out", "--overwrite"), ("--preset", "--model", "--no-refine", "--device")
_PAIRS = ("--transform", "--metric", "--plan")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Check option names first: a misspelt `--out` is better named than reported missing."""
        words = [_with_hyphens(word) for word in args]
        known = [name for action in self._actions for name in action.option_strings]
        for word in words if self.get_default("command") else ():
            if word.startswith("--") and word.partition("=")[0] not in ("--", *known):
                raise unknown("option", word.partition("=")[0], known)
        return super().parse_known_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


def _with_hyphens(word: str) -> str:
    """The bundle's options have underscores, so both spellings work here."""
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rankreg", description="Medical image registration and atlas segmentation.")
    parser.add_argument("--version", action="version", version=rankreg.__version__)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(action: Callable[..., Any], about: str, *shared: str) -> Callable[..., Any]:
        subparser = subparsers.add_parser(action.__name__, help=about, description=about)
        subparser.set_defaults(command=action)
        for name in shared:
            subparser.add_argument(name, **_OPTIONS[name])
        return subparser.add_argument

    add = command(commands.register, "align a moving image to a fixed one", *_OUTPUT, *_PAIRS, *_SOLVING)
    add("fixed", help="the image that stays still; results lie on its grid")
    add("moving", help="the image to align")
    add("--moving-labels", metavar="FILE", help="a label map to carry along with the moving image")
    add("--initial", metavar="FILE", help="start from this ITK or ANTs transform; 'identity' trusts the headers")
    add("--fixed-mask", metavar="FILE", help="only where this is above zero does the fixed image count")
    add("--moving-mask", metavar="FILE", help="the same for the moving image")
    add("--channel", metavar=("FIXED", "MOVING"), nargs=2, action="append", default=[], help="a further contrast")

    add = command(commands.apply, "bring an image, labels or points to the fixed space", "--overwrite", "--coordinates")
    add("transform", help="a field or transform of rankreg, ITK or ANTs")
    add("source", metavar="input", help="an image, a label map, or points (.csv, .mrk.json, .fcsv) in the moving space")
    add("--out", metavar="FILE", required=True, help="the file to write")
    add("--labels", action="store_true", help="the input is a label map")
    add("--inverse", action="store_true", help="go from the fixed space to the moving one")
    add("--reference", metavar="IMAGE", help="the grid of the result; by default the field's")
    add("--then", metavar="FILE", action="append", default=[], help="a further transform, such as ANTs' affine")

    add = command(commands.group, "align images to their own unbiased template", *_OUTPUT, *_SOLVING)
    add("images", nargs="+", help="two or more images, a folder of them, or one 4-D series")

    add = command(commands.segment, "label an image from atlases", *_OUTPUT, "--fusion", "--most-atlases", *_SOLVING)
    add("target", nargs="?", help="the image to label")
    add("--atlases", required=True, **_OPTIONS["--atlases"])
    add("--also", metavar="NAME", action="append", default=[], help="also write probabilities, nrrd or dicom")
    add("--group-size", metavar="N", type=int, help="how many atlases a group network sees at once (default 4)")
    add("--leave-one-out", action="store_true", help="with no target: score each atlas as labelled from the others")

    add = command(commands.evaluate, "score label maps, landmarks and fields", "--overwrite", "--coordinates")
    add("truth", nargs="?", help="the true label map, or a folder of them")
    add("results", nargs="*", help="a label map or folder for each method")
    add("--field", metavar="FILE", help="a transform, for its Jacobian and for --landmarks")
    add("--landmarks", metavar=("FIXED", "MOVING"), nargs=2, help="matching point lists")
    add("--out", metavar="DIR", help="a folder for the tables")

    about = "register or segment every case in a CSV file"
    add = command(commands.cohort, about, *_OUTPUT, "--atlases", "--fusion", "--most-atlases", *_PAIRS, *_SOLVING)
    add("cases", help="a CSV file with fixed and moving columns, or a target column")
    add("--workers", metavar="N", type=int, help="local processes; by default one for each core")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")

    add = command(commands.export, "make a training run into a self-contained MONAI bundle", *_OUTPUT)
    add("run", help="the output folder of a training run")
    add("--onnx", action="store_true", help="also write the network as ONNX")

    command(commands.init, "copy the bundle's configs and the MONAI Label app to a folder", "--overwrite")("folder")
    return parser
