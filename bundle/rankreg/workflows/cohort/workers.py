"""Many jobs on local processes or on a Dask cluster, with few in flight and no loss when a worker dies."""

import atexit
import collections
import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from typing import Any

import torch

from rankreg.errors import InputError, needed

_ATTEMPTS = 3
_IN_FLIGHT_ON_A_CLUSTER = 1024


def run_jobs[Job](
    function: Callable[[Job], Any], jobs: Iterable[Job], workers: int, scheduler: str | None = None, gpus: int = 0
) -> Generator[tuple[Job, Future[Any]]]:
    """Each job with its finished future, as they finish. Local workers are dealt out over the first `gpus` GPUs.

    A slot runs one job at a time. Locally each slot is a pool of one process, as a death would break a whole pool.
    """
    with contextlib.ExitStack() as stack:

        def started(slot: int) -> Executor:
            return _process(stack, slot % gpus if gpus else None)

        if scheduler is None:
            pools = [started(slot) for slot in range(workers)]
        else:
            pools = [_cluster(stack, scheduler)] * _IN_FLIGHT_ON_A_CLUSTER
        waiting, free = collections.deque((job, 1) for job in jobs), collections.deque(range(len(pools)))
        running: dict[Future[Any], tuple[int, Job, int]] = {}
        while waiting or running:
            while waiting and free:
                slot, (job, attempt) = free.popleft(), waiting.popleft()
                try:
                    future = pools[slot].submit(function, job)
                except BrokenExecutor:  # it died, in its last job or since
                    pools[slot] = started(slot)
                    future = pools[slot].submit(function, job)
                running[future] = slot, job, attempt
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, job, attempt = running.pop(future)
                free.append(slot)
                if isinstance(future.exception(), BrokenExecutor) and attempt < _ATTEMPTS:
                    waiting.appendleft((job, attempt + 1))
                else:
                    yield job, future


def _process(stack: contextlib.ExitStack, gpu: int | None) -> Executor:
    """Spawned, so that it holds none of this process's locks, and can use a GPU."""
    return stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, (gpu,)))


def _begin(gpu: int | None) -> None:
    _follow_parent()
    atexit.register(gc.freeze)  # or it would spend a second collecting torch's objects, while the parent waits
    if gpu is not None:
        torch.cuda.set_device(gpu)  # which "cuda" then means


def _follow_parent() -> None:
    """Leave when the parent is killed, so that no stray worker writes beside a resumed run."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _cluster(stack: contextlib.ExitStack, address: str) -> Executor:
    """Dask itself runs a dead worker's jobs again."""
    distributed = needed("distributed", "dask")
    try:
        client = stack.enter_context(distributed.Client(address, timeout=10, set_as_default=False))
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there") from error
    return client.get_executor(pure=False)
