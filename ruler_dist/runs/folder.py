"""The run folder: the names of its files, and reading them."""

import hashlib
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.weights import load_state
from ruler_dist.models.kinds import kept_files
from ruler_dist.results.audit import Audit
from ruler_dist.results.measurement import Measurement
from ruler_dist.results.report import HistoryLine, Report

T = TypeVar("T")


class RunFolder:
    """``report`` is written last, so it marks a finished run."""

    def __init__(self, location: Location | Path | str) -> None:
        self.location = folder = Location(location)
        self.config = folder / "config.toml"
        self.model = folder / "model.safetensors"
        self.original = folder / "original.safetensors"
        self.pretrained = folder / "pretrained.safetensors"
        #: The files of a model's own format that a run may have, by name.
        self.kept = {name: folder / name for name in kept_files()}
        self.report = folder / "report.json"
        self.page = folder / "report.html"
        self.audit = folder / "audit.json"
        self.history = folder / "history.jsonl"
        self.measurement = folder / "measurement.json"
        self.workload = folder / "workload.json"
        self.demo_data = folder / "synthetic-lending.parquet"
        self.checkpoint = folder / "checkpoint"
        self.estimate_checkpoint = self.checkpoint / "estimate"

    @property
    def files(self) -> list[Location]:
        """Every file that a run or an estimate may write directly into the folder."""
        places = (each for each in vars(self).values() if isinstance(each, Location))
        return [
            *(each for each in places if each.suffix and each is not self.location),
            *self.kept.values(),
        ]

    @property
    def can_resume(self) -> bool:
        return (self.checkpoint / "manifest.json").is_file()

    def check_finished(self) -> None:
        for file in (self.config, self.model):
            if not file.is_file():
                raise InputError(
                    "missing_file", f"{self.location} is not a finished run: it has no {file.name}."
                )

    def check_whole(self) -> None:
        """Refuse a finished run whose files are no longer those that its report describes."""
        report = self.read_report()
        start = self.pretrained if self.pretrained.is_file() else self.original
        for file, measured in ((self.model, report.after), (start, report.before)):
            digest = _decoded(file, lambda content: hashlib.sha256(content).hexdigest())
            if digest != measured.fingerprints.model:
                raise _damaged(file)
        config = _decoded(self.config, lambda content: tomllib.loads(content.decode()))
        if (named := config.get("model", {}).get("model")) in self.kept:
            file = self.kept[named]
            state = load_state(self.model if file.name.startswith("model") else self.original)
            if not kept_files()[file.name].is_intact(_decoded(file, bytes), state):
                raise _damaged(file)
        if sum(line.phase == "repair" for line in self.read_history()) != report.epochs:
            raise _damaged(self.history)
        self.read_audit()

    def read_report(self) -> Report:
        return _decoded(self.report, msgspec.json.Decoder(Report).decode)

    def read_measurement(self) -> Measurement | None:
        decode = msgspec.json.Decoder(Measurement).decode
        return _decoded(self.measurement, decode) if self.measurement.is_file() else None

    def read_history(self) -> list[HistoryLine]:
        return _decoded(self.history, msgspec.json.Decoder(HistoryLine).decode_lines)

    def read_audit(self) -> Audit | None:
        """A run of an early release has none."""
        decode = msgspec.json.Decoder(Audit).decode
        return _decoded(self.audit, decode) if self.audit.is_file() else None


def _decoded(file: Location, decode: Callable[[bytes], T]) -> T:
    try:
        return decode(file.read())
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError("bad_file", f"Cannot read {file}: {error}") from error


def _damaged(file: Location) -> InputError:
    return InputError(
        "bad_file",
        f"{file} is not the file that its run wrote. Restore it, or choose another --out.",
    )


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"
