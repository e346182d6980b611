"""How a numba kernel is compiled and called, and when it takes the place of its torch form."""

import contextlib
import contextvars
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

_PLAIN = {np.ndarray, int, float, bool, tuple}  # a set look-up is quicker than asking whether it is a tensor
_torch_only = contextvars.ContextVar("torch_only", default=False)

# glibc hands freed arrays back to the system, and each step then pays to have them zeroed again. It stops doing so for
# sizes up to the largest that it has seen freed, so it is shown one.
np.empty(31 * 2**20, np.uint8)

_budget = threading.local()
helper: Callable[..., Any] = numba.njit(forceinline=True, error_model="numpy")


def fused(tensor: Tensor) -> bool:
    """Kernels serve float32 on the CPU. Any other device or type takes the torch form.

    So does an export, which would record a kernel's result as a constant.
    """
    return tensor.is_cpu and tensor.dtype is torch.float32 and not (_torch_only.get() or is_recording())


def is_recording() -> bool:
    return torch.compiler.is_compiling() or torch._C._is_tracing()


@contextlib.contextmanager
def torch_forms() -> Iterator[None]:
    """Within this block the CPU takes the torch forms too: the path that a GPU takes."""
    token = _torch_only.set(True)
    try:
        yield
    finally:
        _torch_only.reset(token)


def tracked(*tensors: Tensor | None) -> bool:
    """Whether autograd must see the call. Going round it halves the cost of a call on a small image."""
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` with its `prange` loop threaded. The result takes CPU tensors where it takes arrays."""
    # Rewriting array expressions as parallel loops would only add compile time.
    loops = dict.fromkeys(("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil"), False)
    jit = functools.partial(numba.njit, function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    options = numba.core.cpu.ParallelOptions(loops)
    try:
        compiled = jit(parallel=options, cache=True)
    except RuntimeError:  # no folder can be written: compile in each process
        compiled = jit(parallel=options)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        threads = torch.get_num_threads()
        if getattr(_budget, "threads", None) != threads:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            torch.set_num_threads(threads)  # starting numba's pool resets it
            _budget.threads = threads
        return compiled(*[arg if type(arg) in _PLAIN else _array(arg) for arg in args])

    return call


@helper
def unravel(job: int, middle: int, last: int) -> tuple[Any, Any, Any]:
    """A `prange` counter as three indices. Unsigned 32-bit division is the cheap kind, and rows are short."""
    rest = np.uint32(job) // np.uint32(last)
    first = np.uint32(rest) // np.uint32(middle)
    return np.int64(first), np.int64(rest) - np.int64(first) * middle, np.int64(job) - np.int64(rest) * last


def output(shape: Sequence[int]) -> Tensor:
    """A tensor for a kernel to fill. It remembers its array, as converting costs about as much as a small kernel."""
    array = np.empty(shape, np.float32)
    tensor = torch.from_numpy(array)
    tensor.__dict__["kernel_array"] = array
    return tensor


def _array(tensor: Tensor) -> np.ndarray:
    if (array := tensor.__dict__.get("kernel_array")) is not None:
        return array
    if tensor.dtype is not torch.float32:  # a kernel would read the bytes all the same
        raise TypeError(f"cannot combine a {tensor.dtype} tensor with float32 ones")
    return (tensor if tensor.is_contiguous() else tensor.contiguous()).numpy(force=tensor.requires_grad)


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
