"""Many jobs on local processes or on a Dask cluster, with few in flight and no loss when a worker dies."""

import collections
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from typing import Any, TypeVar

from rankreg.errors import InputError, needed

Job = TypeVar("Job")
_ATTEMPTS = 3
_IN_FLIGHT_ON_A_CLUSTER = 1024


def run_jobs(
    function: Callable[[Job], Any], jobs: Iterable[Job], workers: int, scheduler: str | None = None
) -> Iterator[tuple[Job, "Future[Any]"]]:
    """Each job with its finished future, as they finish.

    A slot runs one job at a time. Locally each slot is a process of its own, so a death costs one job's attempt.
    """
    with contextlib.ExitStack() as stack:
        if scheduler is None:
            slots: list[Executor] = [_process(stack) for _ in range(workers)]
        else:
            slots = [_cluster(stack, scheduler)] * _IN_FLIGHT_ON_A_CLUSTER
        waiting = collections.deque((job, 1) for job in jobs)
        running: dict[Future[Any], tuple[Executor, Job, int]] = {}
        while waiting or running:
            while waiting and slots:
                slot, (job, attempt) = slots.pop(), waiting.popleft()
                try:
                    running[slot.submit(function, job)] = slot, job, attempt
                except BrokenExecutor:  # it died while idle
                    slots.append(_process(stack))
                    waiting.appendleft((job, attempt))
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, job, attempt = running.pop(future)
                died = isinstance(future.exception(), BrokenExecutor)
                slots.append(_process(stack) if died else slot)
                if died and attempt < _ATTEMPTS:
                    waiting.appendleft((job, attempt + 1))
                else:
                    yield job, future


def _process(stack: contextlib.ExitStack) -> Executor:
    """Spawned, so that it holds none of this process's locks, and can use a GPU."""
    return stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow_parent))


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
