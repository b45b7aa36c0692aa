"""The run folder: its files' names, and a way to make one that overwrites nothing."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from ruler_dist.errors import InputError
from ruler_dist.runs.report import HistoryLine


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def original(self) -> Path:
        return self.path / "original.safetensors"

    @property
    def program(self) -> Path:
        return self.path / "model.pt2"

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    @property
    def history(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def demo_data(self) -> Path:
        return self.path / "synthetic-lending.parquet"

    def check_finished(self) -> None:
        for file in (self.config, self.model):
            if not file.is_file():
                raise InputError(
                    "missing_file", f"{self.path} is not a finished run: it has no {file.name}."
                )

    def log(self, line: HistoryLine) -> None:
        with self.history.open("ab") as file:
            file.write(msgspec.json.encode(line) + b"\n")


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


@contextmanager
def new_run(out: Path | None) -> Iterator[RunFolder]:
    """Claim ``out``, or a new folder under ``runs/``.

    A run that ends before it has a model is taken away again, so the command can be repeated.
    """
    path = _unused_name() if out is None else out
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    run = RunFolder(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise FileExistsError
        # Of two commands that race for one folder, only the first can create this file.
        run.history.touch(exist_ok=False)
    except FileExistsError as error:
        raise InputError(
            "run_exists", f"{path} is in use, and a run is never overwritten. Choose another --out."
        ) from error
    except OSError as error:
        raise InputError("bad_output", f"Cannot make {path}: {error.strerror}.") from error
    try:
        yield run
    except BaseException:
        if not run.model.exists():
            for file in (run.config, run.original, run.program, run.history, run.demo_data):
                file.unlink(missing_ok=True)
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()
        raise


def _unused_name() -> Path:
    stamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def measurement_file(folder: Path) -> Path:
    """Where an estimate is saved. The folder is made now, so that a bad one costs no work."""
    file = folder / "measurement.json"
    if file.exists():
        raise InputError("run_exists", f"{file} exists, and is not overwritten. Change --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError("bad_output", f"Cannot make {folder}: {error.strerror}.") from error
    return file
