"""How a numba kernel is called, and when it takes the place of its torch form."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from rankreg.ops.compiling import compiled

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
    threaded = compiled(function, threaded=True)
    serial = functools.cache(functools.partial(compiled, function, threaded=False))

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        arrays = [arg if type(arg) in _PLAIN else _array(arg) for arg in args]
        if _Pool.lost:
            return serial()(*arrays)
        threads = torch.get_num_threads()
        if getattr(_budget, "threads", None) != threads:
            _Pool.resize(threads)
        if _Pool.turn is None:
            return threaded(*arrays)
        with _Pool.turn:
            return threaded(*arrays)

    return call


class _Pool:
    """What is known of numba's threads in this process."""

    lost = False  # they were started before a fork, and a kernel that waited for them would hang or die
    turn: Any = None  # a lock, on the threading layer that aborts if two threads call at once
    _one_at_a_time = threading.Lock()

    @classmethod
    def resize(cls, threads: int) -> None:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        torch.set_num_threads(threads)  # starting numba's pool resets it
        if numba.threading_layer() == "workqueue":
            cls.turn = cls._one_at_a_time
        _budget.threads = threads

    @classmethod
    def after_fork(cls) -> None:
        torch.set_num_threads(1)  # torch's threads are gone too
        with contextlib.suppress(ValueError):  # there is no layer until the pool has started
            cls.lost = bool(numba.threading_layer())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Pool.after_fork)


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
