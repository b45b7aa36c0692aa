"""Timing two ways of doing one thing, side by side."""

import os
import statistics
import time
from contextlib import contextmanager


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(*runners, repeats=5):
    """The median of the seconds that each runner returns. They take turns."""
    times = [[runner() for runner in runners] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def timed(work):
    """A runner for ``race``."""
    return lambda: seconds(work)


def shown(span):
    unit, scale = next(
        (u, s) for u, s in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if span * s >= 1 or u == "µs"
    )
    return f"{span * scale:.3g} {unit}"


@contextmanager
def one_core():
    """Where the system allows it. Child processes inherit the limit."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
