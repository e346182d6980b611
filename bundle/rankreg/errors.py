"""The one error that blames the input, and wording shared by its messages."""

import difflib
import importlib
import math
import numbers
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A file, option or setting that cannot be used. Commands print its message and exit with status 2."""


def is_number(value: object) -> bool:
    """NumPy's numbers count. True and False do not: they are what an option with no value becomes."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def number(name: str, value: Any, *, whole: bool = False, zero: bool = False) -> Any:
    """A finite number above zero or, if `zero`, at least zero."""
    numeric = is_number(value) and math.isfinite(value) and (value % 1 == 0 or not whole)
    if not numeric or value < 0 or (value == 0 and not zero):
        raise InputError(f"{name} must be a {'whole ' * whole}number {'from' if zero else 'above'} 0, not {value!r}")
    return int(value) if whole else value


def count_of(name: str, value: Any, default: int) -> int:
    """A whole number above zero, or the default for None."""
    return default if value is None else number(name, value, whole=True)


def refuse_unused(reason: str, **options: Any) -> None:
    """An option that was given, and would be ignored, is an error."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"{reason}, so --{name} would have no effect")


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(known)}"
    return InputError(f"unknown {kind} '{name}': {hint}")


def needed(module: str, extra: str) -> Any:
    """An optional library, or an error that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'this needs {module}; in the rankreg folder, run: pip install ".[{extra}]"') from error


def one_line(error: BaseException) -> str:
    """The message, with the system's errors in the form of our own: the file, then the cause."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def users_error(error: BaseException | None) -> InputError | OSError | None:
    """The error that a user can act on, if one is among the causes of `error`. MONAI wraps it in several of its own."""
    while error is not None and not isinstance(error, InputError | OSError):
        error = error.__cause__
    return error
