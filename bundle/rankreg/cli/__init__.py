"""The `rankreg` command. Workflows are imported once the arguments are known to be good."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from rankreg.cli.arguments import build_parser
from rankreg.errors import InputError


def main(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status: 0; 1 if some of a cohort's cases failed; 2 for unusable input."""
    try:
        options = vars(build_parser().parse_args(list(arguments)))
        return options.pop("command")(**options) or 0
    except (InputError, OSError) as error:
        print(f"rankreg: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def run() -> NoReturn:
    """The entry point. Collecting torch's objects, on import and on exit, would outlast a small registration."""
    gc.set_threshold(1_000_000)
    status = main(sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)
