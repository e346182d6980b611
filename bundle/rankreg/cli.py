"""The `rankreg` command: arguments only. Workflows are imported once the arguments are known to be good."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import rankreg
from rankreg.errors import InputError, unknown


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


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rankreg", description="Medical image registration.")
    parser.add_argument("--version", action="version", version=rankreg.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    about = "align a moving image to a fixed one"
    register = commands.add_parser("register", help=about, description=about)
    register.set_defaults(command=_register)
    add = register.add_argument
    add("fixed", help="the image that stays still; results lie on its grid")
    add("moving", help="the image to align")
    add("--out", metavar="DIR", required=True, help="the folder for the results")
    add("--overwrite", action="store_true", help="replace earlier results there")
    add("--moving-labels", metavar="FILE", help="a label map to carry along with the moving image")
    add("--transform", metavar="KIND", help="rigid, affine or deformable (the default)")
    add("--preset", metavar="NAME", help="fast, default or accurate")
    add("--metric", metavar="NAME", help="correlation, mind, mi, mse or low_rank alone, in place of the default blend")
    add("--plan", metavar="FILE", help="follow the plan in an earlier result.json, edited or not")
    add(
        "--initial",
        metavar="FILE",
        help="start from this ITK or ANTs transform or field; 'identity' trusts the headers",
    )
    add("--fixed-mask", metavar="FILE", help="only where this is above zero does the fixed image count")
    add("--moving-mask", metavar="FILE", help="the same for the moving image")
    add(
        "--channel",
        metavar=("FIXED", "MOVING"),
        nargs=2,
        action="append",
        default=[],
        help="a further pair of contrasts",
    )
    add("--model", metavar="DIR", help="a training run, whose network goes first")
    add("--no-refine", action="store_false", dest="refine", help="stop after the network")
    add("--device", metavar="NAME", help="cpu (the default) or cuda")
    return parser


def _register(fixed: str, moving: str, channel: list[list[str]], out: str, overwrite: bool, **options: Any) -> None:
    from rankreg.workflows.register import register_to_folder

    fixed_channels, moving_channels = zip((fixed, moving), *channel, strict=True)
    result = register_to_folder(fixed_channels, moving_channels, out, overwrite=overwrite, **options)
    print(f"Registered in {result.seconds:.2f} s. See {Path(out, 'report.html')}")


def main(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status: 0, or 2 for input that cannot be used."""
    try:
        options = vars(_parser().parse_args(list(arguments)))
        options.pop("command")(**options)
    except (InputError, OSError) as error:
        print(f"rankreg: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def run() -> NoReturn:
    """The entry point. Collecting torch's objects, on import and on exit, would outlast a small registration."""
    gc.set_threshold(1_000_000)
    status = main(sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)
