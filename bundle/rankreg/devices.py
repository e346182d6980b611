"""Which processor does the work, and at what precision."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from rankreg.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, checked; by default a CUDA GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if str(name).startswith("mps"):
        raise InputError("the device 'mps' has no double precision, which rankreg needs for geometry; use 'cpu'")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"the device '{name}' is not available; try 'cpu'") from error


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """A block, or a decorated function, in which a caller's autocast and TF32 do not act. They round a field by mm."""
    with contextlib.ExitStack() as stack:
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(_EXACT_PRODUCTS)
        yield


class _ExactProducts:
    """torch's switches serve the whole process: the first thread in sets them, and the last one out restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._switch_off()
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()

    def _switch_off(self) -> None:
        backends: Any = torch.backends
        for operation in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv):
            if operation.fp32_precision in ("tf32", "bf16"):
                self._undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"


_EXACT_PRODUCTS = _ExactProducts()
