"""Temporary folders that hold users' rows, and are removed on SIGTERM too."""

import os
import shutil
import signal
import tempfile
import threading
import weakref
from pathlib import Path

# By folder, the process that made it. A forked child inherits the handler, and must remove nothing.
_owners: dict[str, int] = {}


class ScratchFolder:
    """A private folder that lasts until ``remove`` is called, or as long as this object."""

    def __init__(self, prefix: str = "ruler-dist-", parent: Path | None = None) -> None:
        folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
        self.path, _owners[folder] = Path(folder), os.getpid()
        self.remove = weakref.finalize(self, _remove, folder)
        # A program's own handler is left alone. One that exits runs the finalizers itself.
        _swap_handler(signal.SIG_DFL, _terminate)


def _remove(folder: str) -> None:
    if _owners.pop(folder, None) == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)
    if not _owners:
        _swap_handler(_terminate, signal.SIG_DFL)


def _terminate(*_: object) -> None:
    for folder in list(_owners):
        _remove(folder)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


def _swap_handler(old: "signal._HANDLER", new: "signal._HANDLER") -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) == old:
        signal.signal(signal.SIGTERM, new)
