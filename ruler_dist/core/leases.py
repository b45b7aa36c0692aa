"""One command at a time in a folder of a store, which has no locks of its own.

A command writes a lease of its own into the folder, and renews it every few seconds. Only then
does it list the folder, so of two that start together at least one sees the other. A lease that
is not renewed for long is that of a command that died, and is removed.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ruler_dist.core.errors import RulerError
from ruler_dist.core.storage import Location, lost_folders

LEASE_PREFIX = ".lease-"

_RENEWAL_SECONDS = 4.0
_LEASE_SECONDS = 30.0


class HeldError(Exception):
    """Another command is at work in the folder."""


@contextmanager
def leasing(folder: Location) -> Iterator[None]:
    lease, ended = folder / f"{LEASE_PREFIX}{uuid.uuid4().hex}", threading.Event()
    lost_folders.discard(folder.text)
    lease.write(b"")
    renewing = threading.Thread(target=_renew, args=(folder, lease, ended), daemon=True)
    renewing.start()
    try:
        _wait_out_others(folder, lease.name)
        yield
    finally:
        ended.set()
        renewing.join()
        with suppress(OSError, RulerError):  # One that stays runs out.
            lease.remove()
        lost_folders.discard(folder.text)


def _renew(folder: Location, lease: Location, ended: threading.Event) -> None:
    while not ended.wait(_RENEWAL_SECONDS):
        with suppress(OSError, RulerError):  # The command's own writes report a store that fails.
            if not lease.is_file():
                lost_folders.add(folder.text)
                return
            lease.write(b"")


def _wait_out_others(folder: Location, own: str) -> None:
    """All times are the store's, so the clocks of the machines need not agree."""
    first = _leases(folder)
    others = first.keys() - {own}
    if others:
        logging.getLogger("ruler_dist").warning("Waiting to see if %s is still in use.", folder)
    leases = first
    while others := others & leases.keys():
        if own not in leases or any(leases[name] != first[name] for name in others):
            raise HeldError
        if all(leases[own] - leases[name] > _LEASE_SECONDS for name in others):
            break
        time.sleep(_RENEWAL_SECONDS / 4)
        leases = _leases(folder)
    for name in others:
        (folder / name).remove()


def _leases(folder: Location) -> dict[str, float]:
    """When each was last written, in seconds."""
    found = (each for each in folder.listing() if each.base_name.startswith(LEASE_PREFIX))
    return {each.base_name: each.mtime_ns / 1e9 for each in found}
