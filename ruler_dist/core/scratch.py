"""Temporary folders that hold users' rows, and do not outlast their process for long.

A process removes its own when it ends, also by SIGTERM or SIGHUP. One that is killed cannot, so
each folder has a lock, and the next process removes those whose lock nobody holds.
"""

import errno
import functools
import os
import shutil
import signal
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ruler_dist.core.errors import RunError

_PREFIX = "ruler-dist-"
_LOCK = ".lock"
_SIGNALS = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]

# By folder, the process that made it. A forked child inherits the handler, and must remove nothing.
_owners: dict[str, int] = {}


class ScratchFolder:
    """A private folder that lasts until ``remove`` is called, or as long as this object."""

    def __init__(self, prefix: str = _PREFIX, parent: Path | None = None) -> None:
        """One that is given a ``parent`` has no lock: whoever owns the parent clears it."""
        lock = None
        if parent is None:
            _remove_abandoned(tempfile.gettempdir())
            with filling_scratch():
                # The lock is held before its folder exists, so a live folder is never free.
                lock, name = tempfile.mkstemp(_LOCK, prefix)
                with suppress(OSError):
                    take_lock(lock)
                Path(folder := name.removesuffix(_LOCK)).mkdir(mode=0o700)
        else:
            folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
        self.path, _owners[folder] = Path(folder), os.getpid()
        self.remove = weakref.finalize(self, _remove, folder, lock)
        # A program's own handler is left alone. One that exits runs the finalizers itself.
        _swap_handlers(signal.SIG_DFL, _terminate)


def take_lock(handle: int) -> None:
    """Lock an open file until it is closed, or this process dies.

    Raises BlockingIOError if another holds the lock, and another OSError where there are no locks.
    """
    if sys.platform == "win32":
        raise OSError(errno.ENOLCK, "Windows has no flock.")
    import fcntl

    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def filling_scratch() -> Iterator[None]:
    """Around work that writes to a scratch folder, which may run out of space."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise RunError(
            "write_failed",
            f"The temporary folder {tempfile.gettempdir()} has no space left for a copy of the "
            "rows. Free some, point TMPDIR at another disk, or give the data as Parquet.",
        ) from error


@functools.cache
def _remove_abandoned(parent: str) -> None:
    for lock in Path(parent).glob(f"{_PREFIX}*{_LOCK}"):
        folder = lock.with_suffix("")
        # Another user's lock cannot be opened, and a living process's cannot be taken.
        with suppress(OSError):
            if folder.is_dir() and lock.is_file():
                with lock.open("r+b") as file:
                    take_lock(file.fileno())
                    shutil.rmtree(folder)
                    lock.unlink()


def _remove(folder: str, lock: int | None = None) -> None:
    is_own = _owners.pop(folder, None) == os.getpid()
    if is_own:
        shutil.rmtree(folder, ignore_errors=True)
    if lock is not None:
        os.close(lock)
    if is_own:
        with suppress(OSError):
            Path(folder + _LOCK).unlink()
    if not _owners:
        _swap_handlers(_terminate, signal.SIG_DFL)


def _terminate(number: int, _: object) -> None:
    for folder in list(_owners):
        _remove(folder)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _swap_handlers(old: "signal._HANDLER", new: "signal._HANDLER") -> None:
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if signal.getsignal(number) == old:
                signal.signal(number, new)
