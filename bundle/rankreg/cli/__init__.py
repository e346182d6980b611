"""The `rankreg` command. Workflows are imported once the arguments are known to be good."""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from rankreg.cli.arguments import build_parser
from rankreg.errors import InputError, one_line

_STOPPED = "rankreg: stopped; earlier results are kept"
# Libraries read these as they load. A user's own values win.
_LIBRARY_SETTINGS = {
    "OMP_WAIT_POLICY": "passive",  # on a busy machine, a thread that spins keeps the one that it waits for off the core
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's matrices are small here, and its threads spin too
}


def main(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status: 0; 1 if some of a cohort's cases failed; 2 for unusable input."""
    try:
        options = vars(build_parser().parse_args(list(arguments)))
        return options.pop("command")(**options) or 0
    except (InputError, OSError) as error:
        print(f"rankreg: {one_line(error)}", file=sys.stderr)
        return 2
    except MemoryError:
        print("rankreg: out of memory; nothing was replaced", file=sys.stderr)
        return 2
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which this module does not import
            raise
        print("rankreg: the GPU is out of memory; nothing was replaced. Try --device cpu", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(_STOPPED, file=sys.stderr)
        return 130


def _interrupt(*_: object) -> NoReturn:
    """The first Ctrl-C lets the command tidy up. A second ends it at once."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise KeyboardInterrupt


def run() -> NoReturn:
    """The entry point. Collecting torch's objects, on import and on exit, would outlast a small registration."""
    gc.set_threshold(1_000_000)
    os.environ.update(_LIBRARY_SETTINGS | dict(os.environ))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be valid text
    signal.signal(signal.SIGINT, _interrupt)
    try:
        status = main(sys.argv[1:])
    except Exception:
        if signal.getsignal(signal.SIGINT) is _interrupt:
            raise
        print(_STOPPED, file=sys.stderr)  # a library wrapped the interrupt
        status = 130
    atexit._run_exitfuncs()  # or Python would warn of the semaphores that numba and tqdm leave behind
    with contextlib.suppress(OSError):  # its reader has gone
        sys.stdout.flush()
    os._exit(status)
