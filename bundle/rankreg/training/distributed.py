"""Training in several processes under torchrun. With one process, everything here does nothing."""

import datetime
import os
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from rankreg.errors import InputError


def join() -> None:
    if "LOCAL_RANK" not in os.environ:
        raise InputError("multi_gpu.json must be started by torchrun")
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, timeout=datetime.timedelta(hours=2))  # the others wait while the first validates


def leave() -> None:
    wait_for_all()
    dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    if dist.is_initialized():
        return dist.get_world_size()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("under torchrun, add configs/multi_gpu.json to --config_file")
    return 1


def agreed(value: float) -> float:
    """The first process's value. It travels between hosts, so no GPU waits for it."""
    if not dist.is_initialized():
        return value
    shared = torch.tensor(value, dtype=torch.float64)
    dist.broadcast(shared, 0)
    return float(shared)


def wait_for_all() -> None:
    if dist.is_initialized():
        dist.all_reduce(torch.zeros(1))


def average(gradients: Sequence[Tensor]) -> None:
    """In place, in one message. The network is so small that overlapping this with the backward pass gains nothing."""
    if dist.is_initialized():
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / world_size()
        dist.all_reduce(flat)
        for gradient, mean in zip(gradients, flat.split([gradient.numel() for gradient in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))
