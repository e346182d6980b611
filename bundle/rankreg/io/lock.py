"""The lock that keeps a second command out of a folder. The system frees it when its holder is killed."""

import contextlib
import errno
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from rankreg.errors import InputError

_holders: dict[Path, tuple[int, int]] = {}  # the process and the thread of each lock that is held
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # by some network drives


def is_mine(path: Path) -> bool:
    return _holders.get(path) == (os.getpid(), threading.get_ident())


@contextlib.contextmanager
def locked(path: Path, what: Path) -> Iterator[None]:
    """Hold the lock file `path`, which stands for `what`, and leave no trace of it."""
    descriptor = _acquire(path)
    if descriptor is None:
        raise InputError(f"{what}: another rankreg command is writing there; wait for it, or write elsewhere")
    with contextlib.ExitStack() as release:  # which undoes these from the last to the first
        if sys.platform == "win32":  # it deletes no open file
            release.callback(_delete, path)
            release.callback(os.close, descriptor)
        else:
            release.callback(os.close, descriptor)
            release.callback(_delete, path)
        _holders[path] = os.getpid(), threading.get_ident()
        release.callback(_holders.pop, path)
        yield


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _acquire(path: Path) -> int | None:
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        if not _try_lock(descriptor):
            os.close(descriptor)
            return None
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)  # its last holder deleted this file just now, so it locks nothing


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in _UNSUPPORTED
    return True
