"""Progress on standard error, and JSON on standard output."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime, timedelta

import rich.progress
from rich.console import Console

from ruler_dist.core.errors import RulerError
from ruler_dist.core.progress import Progress
from ruler_dist.runs.folder import RunFolder, to_json

_SECONDS_BETWEEN_LINES = 2
_WORTH_RESUMING = ("", "write_failed", "model_failed", "worker_lost", "no_room", "out_of_memory")


class _Lines(Progress):
    """For a log file: a line for each stage, and one every few seconds within it."""

    def note(self, message: str) -> None:
        print(
            f"{datetime.now().astimezone().isoformat(timespec='seconds')} {message}",
            file=sys.stderr,
            flush=True,
        )
        self._printed = time.monotonic()

    def stage(self, name: str, total: int | None = None) -> None:
        self._name, self._total, self._done = name, total, 0
        self._began = time.monotonic()
        self.note(name)

    def advance(self, detail: str = "") -> None:
        self._done += 1
        if self._done == self._total or time.monotonic() - self._printed >= _SECONDS_BETWEEN_LINES:
            count, left = f"{self._done}/{self._total}" if self._total else self._done, ""
            if self._total and self._done < self._total:
                seconds = (time.monotonic() - self._began) * (self._total / self._done - 1)
                left = f"({timedelta(seconds=round(seconds))} left)"
            self.note(" ".join(filter(None, (f"{self._name} {count}", detail, left))))


class _Bar(Progress):
    """For a terminal: one bar, which each stage takes over."""

    def __init__(self, bar: rich.progress.Progress) -> None:
        self._bar = bar

    def note(self, message: str) -> None:
        self._bar.console.print(message, markup=False, highlight=False)

    def stage(self, name: str, total: int | None = None) -> None:
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task = self._bar.add_task(name, total=total, detail="")

    def advance(self, detail: str = "") -> None:
        self._bar.update(self._task, advance=1, detail=detail)


@contextmanager
def progress() -> Iterator[Progress]:
    """Show progress. Meanwhile, whatever a library prints is kept off standard output."""
    with redirect_stdout(sys.stderr):
        if not sys.stderr.isatty():
            yield _Lines()
            return
        with rich.progress.Progress(
            rich.progress.TextColumn("{task.description}"),
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TimeRemainingColumn(compact=True),
            rich.progress.TextColumn("{task.fields[detail]}"),
            console=Console(stderr=True),
            transient=True,
        ) as bar:
            yield _Bar(bar)


@contextmanager
def offering_resume(run: RunFolder) -> Iterator[None]:
    """If the work is cut short, say how to go on."""
    try:
        yield
    except (RulerError, OSError, KeyboardInterrupt) as error:
        if getattr(error, "code", "") in _WORTH_RESUMING and run.can_resume:
            print(
                f"To go on from the checkpoint, add: --out {run.location} --resume", file=sys.stderr
            )
        raise


def print_json(value: object) -> None:
    sys.stdout.buffer.write(to_json(value))
    sys.stdout.flush()
