"""Files written while the next result is worked out, as compression keeps only one core busy."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


@contextlib.contextmanager
def in_background() -> Iterator[Callable[..., None]]:
    """Yield `later(function, *arguments)`. Each call waits for the one before it, so results cannot pile up in memory.

    All calls are done when the block ends, and their errors are raised in it.
    """
    running: list[Future[Any]] = []

    def wait() -> None:
        if running:
            running.pop().result()

    def later(function: Callable[..., Any], *arguments: Any) -> None:
        wait()
        running.append(thread.submit(function, *arguments))

    with ThreadPoolExecutor(1) as thread:
        yield later
        wait()
