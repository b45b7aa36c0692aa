"""Timing two ways of doing one thing, side by side."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

RATIOS = ["Work", "ruler-dist", "Baseline", "Its figure", "Ratio"]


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


def line(work, baseline, ours, theirs):
    """A row under ``RATIOS``."""
    row = [
        work,
        shown(ours),
        baseline,
        shown(theirs),
        f"{theirs / ours:,.{2 if theirs < 3 * ours else 1}f}",
    ]
    print(*row, sep=" | ", file=sys.stderr)
    return row


def call(command, **environment):
    return subprocess.run(
        command, check=True, capture_output=True, env=os.environ | environment
    ).stdout


def chosen(description, rows, parser=None):
    """The command line, whose ``rows`` are those that it names, or all."""
    parser = parser or argparse.ArgumentParser()
    parser.description = description
    known = {row.__name__: row for row in rows}
    parser.add_argument("rows", nargs="*", help=f"Of: {', '.join(known)}. Default: all.")
    arguments = parser.parse_args()
    arguments.rows = [known[name] for name in arguments.rows or known]
    return arguments
