"""The folder of an estimate: its checkpoint while it runs, and its result."""

import dataclasses
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ruler_dist.core.errors import InputError
from ruler_dist.data.files.listing import File
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Catalog
from ruler_dist.domain.rows import Flaw, Flaws
from ruler_dist.measure.estimation import EstimateState
from ruler_dist.measure.individual.counts import Counts
from ruler_dist.results.measurement import Measurement, Population
from ruler_dist.runs.checkpoint import Checkpoints, Identity, check_inputs, check_settings
from ruler_dist.runs.folder import RunFolder, to_json
from ruler_dist.runs.migrations import migrate_checkpoint, migrate_inputs
from ruler_dist.runs.ownership import claim_estimate
from ruler_dist.runs.workload import Workload
from ruler_dist.stats.auc import ScoreSketch

# The most that Ray uploads as a job's working folder.
_WORKING_FOLDER_BYTES = 512 * 2**20


class _Count(msgspec.Struct, frozen=True):
    """A population's tally after its first ``done`` tasks."""

    done: int
    arrays: dict[str, list[int]]
    digest: str
    flaws: list[tuple[Flaw, str, int]]
    sums: dict[str, list[float]] = {}
    sketch: tuple[int, list[int], list[list[float]]] = (0, [], [])

    @classmethod
    def of(cls, done: int, tally: Counts) -> "_Count":
        arrays = {k: v.tolist() for k, v in vars(tally).items() if isinstance(v, np.ndarray)}
        flaws = [(*key, rows) for key, rows in tally.flaws.items()]
        sums, (dropped, keys, weights) = (
            {k: v.tolist() for k, v in tally.sums.items()},
            tally.sketch,
        )
        sketch = dropped, keys.tolist(), weights.tolist()
        return cls(done, arrays, f"{tally.digest:x}", flaws, sums, sketch)

    def tally(self) -> Counts:
        arrays: dict[str, Any] = {k: np.array(v, np.int64) for k, v in self.arrays.items()}
        flaws = Flaws({(kind, column): rows for kind, column, rows in self.flaws})
        sums, (dropped, keys, weights) = {k: np.array(v) for k, v in self.sums.items()}, self.sketch
        sketch = ScoreSketch(dropped, np.array(keys, np.int64), np.reshape(weights, (-1, 2)))
        return Counts(**arrays, digest=int(self.digest, 16), flaws=flaws, sums=sums, sketch=sketch)


class _Notes(msgspec.Struct, frozen=True):
    files: dict[str, list[File]]
    counts: dict[Population, _Count]
    digests: dict[str, str] = {}


class EstimateStore:
    def __init__(self, folder: RunFolder, *, resume: bool) -> None:
        self.folder = folder
        self._checkpoints = Checkpoints(folder.estimate_checkpoint, "estimate", _Notes)
        self._earlier = self._checkpoints.load() if resume else None

    def open(self, settings: dict[str, Any], catalog: Catalog) -> None:
        """Hold the catalog to the files that the work started with."""
        self._settings = settings
        if self._earlier is not None:
            self._earlier = migrate_checkpoint(self._earlier, settings)
            check_settings(self._earlier.identity, settings)
            catalog.pinned = _pinned(self._earlier.identity, self._earlier.content)

    def counted(self, fingerprints: dict[str, str], source: Source | None) -> EstimateState:
        """What has been counted. It saves itself as it grows."""
        if source is not None and source.passed_over and self.folder.measurement.is_file():
            new = [file.path for file in source.passed_over]
            more = f" and {len(new) - 3:,} more" if len(new) > 3 else ""
            raise InputError(
                "data_changed",
                f"{source.location} has new files since this estimate began: {', '.join(new[:3])}"
                f"{more}. Its result does not cover them. Choose another --out.",
            )
        identity = Identity.of(self._settings, fingerprints)
        files = {} if source is None else {source.location: source.files}
        copied = [
            f for each in files.values() for f in each if Path(f.path).is_relative_to(Path.cwd())
        ]
        is_small = sum(file.size for file in copied) <= _WORKING_FOLDER_BYTES
        digests = {file.path: _digest(file.path) for file in copied if is_small}

        def save(counted: EstimateState) -> None:
            counts = {name: _Count.of(counted.done[name], t) for name, t in counted.tallies.items()}
            self._checkpoints.save(identity, _Notes(files, counts, digests), {})

        self._save = save
        counted = EstimateState(changed=lambda now: save(now) if self._checkpoints.is_due else None)
        if self._earlier is None:
            save(counted)
            return counted
        check_inputs(migrate_inputs(self._earlier, identity), identity)
        for population, count in self._earlier.content.counts.items():
            counted.done[population], counted.tallies[population] = count.done, count.tally()
        return counted

    def close(self, measurement: Measurement, work: Workload) -> None:
        self.folder.workload.write(to_json(work))
        self.folder.measurement.write(to_json(measurement))
        # The sums tell the outcomes of groups that are too small to be shown.
        self._save(EstimateState())


def _pinned(then: Identity, notes: _Notes) -> dict[str, list[File]]:
    """A copy of the working folder has other paths and times, so its files go by their content."""

    def as_now(file: File, path: str) -> File:
        if (
            file.path in notes.digests
            and Path(path).is_file()
            and _digest(path) == notes.digests[file.path]
        ):
            return File(path, file.size, Path(path).stat().st_mtime_ns)
        return dataclasses.replace(file, path=path)

    moves = (then.moved, str)
    return {
        move(location): [as_now(file, move(file.path)) for file in files]
        for move in moves
        for location, files in notes.files.items()
    }


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def open_store(out: str | None, *, resume: bool) -> Iterator[EstimateStore | None]:
    if out is None:
        if resume:
            raise InputError("usage", "--resume needs --out, the folder to resume.")
        yield None
        return
    with claim_estimate(out, resume=resume) as folder:
        yield EstimateStore(folder, resume=resume)
