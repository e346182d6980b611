"""Checks on what a user types after `python -m monai.bundle run`. MONAI makes none."""

import inspect
import sys
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser, run

from rankreg.errors import InputError, one_line, unknown, users_error
from rankreg.errors import number as number
from rankreg.io.paths import path_of


def _typed_options() -> dict[str, str]:
    """Each `--name value` as it was typed. Empty unless this process is the bundle's command."""
    if getattr(sys.modules["__main__"].__spec__, "name", None) != "monai.bundle.__main__":
        return {}
    options = {}
    for word, following in zip(sys.argv[1:], [*sys.argv[2:], ""], strict=True):
        if word.startswith("--") and len(word) > 2:
            name, equals, value = word[2:].partition("=")
            options[name.replace("-", "_")] = value if equals else following
    return options


def check_command_line() -> None:
    """Refuse overrides that name nothing in the configs, and let any bad input end in its message alone."""
    options = _typed_options()
    if "config_file" not in options:
        return
    sys.excepthook = _explain
    config = ConfigParser(ConfigParser.load_config_files(DefaultParseValue(options["config_file"])))
    for name in options.keys() - inspect.signature(run).parameters.keys():
        parent, _, last = name.replace("::", "#").rpartition("#")
        section = config.get(parent) if parent else config.get()
        # A component may be given any argument; its own class refuses one that it does not know.
        if name not in config and not (isinstance(section, dict) and "_target_" in section):
            siblings = section if isinstance(section, dict) else config.get()
            raise unknown("option", f"--{last}", [f"--{key}" for key in siblings])


def _explain(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if cause := users_error(error):
        print(f"rankreg: {one_line(cause)}", file=sys.stderr)
        raise SystemExit(2)
    if isinstance(error, KeyboardInterrupt):
        print("rankreg: stopped; the same command with its --output_dir goes on from here", file=sys.stderr)
        raise SystemExit(130)
    sys.__excepthook__(kind, error, trace)


def typed_path(name: str, value: Any) -> Path | None:
    """The path in an option, as it was given.

    MONAI's command reads values as Python, which makes 12 of `1_2` and `a` of `a#b`. Its parser then turns any `#` that
    is left into `::`.
    """
    if isinstance(value, bool):
        raise InputError(f"--{name} needs a path")
    typed = _typed_options().get(name, "")  # a study's own runs have other paths than its command line
    is_typed = str(DefaultParseValue(typed)).replace("#", "::") == str(value)
    return None if value is None else path_of(typed if is_typed else str(value).replace("::", "#"))


def flag(name: str, value: Any) -> bool:
    """A yes or no. `--name false` arrives as text, which Python would count as true."""
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return str(value).lower() in ("true", "1")


def seeded(seed: Any) -> None:
    """Fix the network's first weights. Each sample derives its own seed, so the data needs no global state."""
    torch.manual_seed(number("seed", seed, whole=True, zero=True))
