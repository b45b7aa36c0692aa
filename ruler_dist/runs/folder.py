"""The run folder: its files' names, and a way to claim one that overwrites nothing."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from ruler_dist.audit.record import Audit
from ruler_dist.errors import InputError, RulerError
from ruler_dist.runs.report import HistoryLine, Report
from ruler_dist.storage import DRAFT_PREFIX, Location

T = TypeVar("T")


class RunFolder:
    """``report`` is written last, so it marks a finished run."""

    def __init__(self, location: Location | Path | str) -> None:
        self.location = folder = Location(location)
        self.config = folder / "config.toml"
        self.model = folder / "model.safetensors"
        self.original = folder / "original.safetensors"
        self.pretrained = folder / "pretrained.safetensors"
        self.program = folder / "model.pt2"
        self.report = folder / "report.json"
        self.page = folder / "report.html"
        self.audit = folder / "audit.json"
        self.history = folder / "history.jsonl"
        self.measurement = folder / "measurement.json"
        self.demo_data = folder / "synthetic-lending.parquet"
        self.checkpoint = folder / "checkpoint"

    @property
    def can_resume(self) -> bool:
        return (self.checkpoint / "manifest.json").is_file()

    def check_finished(self) -> None:
        for file in (self.config, self.model):
            if not file.is_file():
                raise InputError(
                    "missing_file", f"{self.location} is not a finished run: it has no {file.name}."
                )

    def read_report(self) -> Report:
        return _decoded(self.report, msgspec.json.Decoder(Report).decode)

    def read_history(self) -> list[HistoryLine]:
        return _decoded(self.history, msgspec.json.Decoder(HistoryLine).decode_lines)

    def read_audit(self) -> Audit | None:
        """A run of an early release has none."""
        decode = msgspec.json.Decoder(Audit).decode
        return _decoded(self.audit, decode) if self.audit.is_file() else None


def _decoded(file: Location, decode: Callable[[bytes], T]) -> T:
    try:
        return decode(file.read())
    except (OSError, msgspec.DecodeError) as error:
        raise InputError("bad_file", f"Cannot read {file}: {error}") from error


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


@contextmanager
def claim_run(out: Location | Path | str | None, *, resume: bool = False) -> Iterator[RunFolder]:
    """Claim ``out``, or a new folder under ``runs/``.

    A run that fails before its first checkpoint, or diverges, is taken away again, so that the
    command can be repeated. Any other keeps its checkpoint.
    """
    if resume and out is None:
        raise InputError("usage", "--resume needs --out, the folder to resume.")
    run = RunFolder(_unused_name() if out is None else out)
    with _holding(run.location):
        names = {info.base_name for info in run.location.listing()}
        drafts = {name for name in names if name.startswith(DRAFT_PREFIX)}
        # Only these can lie in the folder of a run that was killed before its first checkpoint.
        early = names - drafts <= {run.checkpoint.name, run.demo_data.name}
        if names and not (resume and (early or run.can_resume or run.report.is_file())):
            raise _in_use(run.location, ", or add --resume" if run.can_resume else "")
        for folder in (run.location, run.checkpoint):
            for info in folder.listing():
                if info.base_name.startswith(DRAFT_PREFIX):
                    (folder / info.base_name).remove()
        try:
            yield run
        except BaseException as error:
            diverged = isinstance(error, RulerError) and error.code in ("diverged", "model_nan")
            with suppress(OSError, RulerError):
                if not run.report.is_file() and (diverged or not run.can_resume):
                    begun = run.checkpoint, run.config, run.original, run.history, run.demo_data
                    for file in begun:
                        file.remove()
            raise


@contextmanager
def claim_estimate(out: Location | Path | str, *, resume: bool) -> Iterator[RunFolder]:
    """The folder may hold other files, such as a run's."""
    run = RunFolder(out)
    with _holding(run.location):
        if not resume and run.measurement.is_file():
            raise InputError(
                "run_exists", f"{run.measurement} exists, and is not overwritten. Change --out."
            )
        yield run


@contextmanager
def _holding(location: Location) -> Iterator[None]:
    """Make a local folder and lock it. Folders that were made in vain are removed again."""
    if location.is_remote:
        yield
        return
    path = Path(location.text)
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise _in_use(location, "") from error
    except OSError as error:
        raise InputError("bad_output", f"Cannot make {path}: {error.strerror}.") from error
    try:
        with _locking(location):
            yield
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextmanager
def _locking(location: Location) -> Iterator[None]:
    """The system drops the lock when its holder dies. Some file systems have no locks."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(location.text, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise _in_use(location, ", or wait for the command that is writing there") from error
        except OSError:
            pass
        yield
    finally:
        os.close(handle)


def _in_use(location: Location, or_else: str) -> InputError:
    return InputError(
        "run_exists",
        f"{location} is in use, and a run is never overwritten. Choose another --out{or_else}.",
    )


def _unused_name() -> Path:
    stamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())
