"""Which processor does the work."""

import torch

from rankreg.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, checked; by default a CUDA GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"the device '{name}' is not available; try 'cpu'") from error
