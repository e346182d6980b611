"""How a numba kernel is compiled, and kept on disk for later runs."""

import contextlib
import functools
import hashlib
import inspect
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event


def compiled(function: Callable[..., Any], threaded: bool) -> Any:
    """`function` as machine code, made at its first call. With `threaded`, its `prange` loop runs on several cores."""
    # Rewriting array expressions as parallel loops would only add compile time.
    loops = dict.fromkeys(("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil"), False)
    parallel: Any = numba.core.cpu.ParallelOptions(loops) if threaded else False
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(function, parallel=parallel, **options)
    with contextlib.suppress(RuntimeError):  # no folder can be written: compile in each process
        dispatcher._cache = _Cache(function, threaded)
    return dispatcher


class _Cache(caching.FunctionCache):
    """numba's own cache watches only the kernel's file, and would keep a kernel whose helpers have changed."""

    def __init__(self, function: Callable[..., Any], threaded: bool) -> None:
        super().__init__(function)
        name = self._impl.filename_base + ("" if threaded else ".serial")
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, _digest(Path(inspect.getfile(function))))

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next run's time
            super().save_overload(signature, result)


@functools.cache
def _digest(file: Path) -> str:
    """Of a module, and of those beside it that it imports, directly or not."""
    sources: dict[str, bytes] = {}
    waiting = [file]
    while waiting:
        path = waiting.pop()
        if path.stem not in sources and path.is_file():
            sources[path.stem] = path.read_bytes()
            imports = b" ".join(re.findall(rb"^(?:from|import) .*", sources[path.stem], re.MULTILINE))
            waiting += [path.with_stem(word) for word in set(re.findall(r"\w+", imports.decode()))]
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()


class _CompileNotice(event.Listener):
    """Tells the user, once, why the first run is slow."""

    told = False

    def on_start(self, started: Any) -> None:
        if not self.told and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.told = True
            logging.getLogger(__name__).warning("Compiling kernels for this processor; later runs start at once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
