"""The commands' arguments."""

import argparse
from typing import Any, NoReturn

import rankreg
from rankreg.cli.commands import apply, cohort, demo, evaluate, export, group, init, motion, register, segment
from rankreg.cli.shared import OPTIONS
from rankreg.errors import InputError, unknown

_COMMANDS = (register, apply, group, motion, segment, evaluate, cohort, export, init, demo)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Check option names first: a misspelt `--out` is better named than reported missing."""
        words = [_with_hyphens(word) for word in args]
        known = [name for action in self._actions for name in action.option_strings]
        names = [word.partition("=")[0] for word in words if word.startswith("--")]
        strange = [name for name in names if name not in ("--", *known)]
        if strange and self.get_default("command"):
            raise unknown("option", strange[0], known)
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
    for command in _COMMANDS:
        name = command.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=command.ABOUT, description=command.ABOUT)
        subparser.set_defaults(command=command.run)
        for option in command.SHARED:
            subparser.add_argument(option, **OPTIONS[option])
        command.arguments(subparser.add_argument)
    return parser
