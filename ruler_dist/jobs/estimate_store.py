"""The folder of an estimate: its checkpoint while it runs, and its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np

from ruler_dist.core.errors import InputError
from ruler_dist.data.files import File
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Catalog
from ruler_dist.domain.rows import Flaw, Flaws
from ruler_dist.evaluation.counts import Counts
from ruler_dist.evaluation.estimation import EstimateState
from ruler_dist.evaluation.measurement import Measurement, Population
from ruler_dist.evaluation.score_sketch import ScoreSketch
from ruler_dist.reports.checkpoint import Checkpoints, Identity, check_inputs, check_settings
from ruler_dist.reports.folder import RunFolder, to_json
from ruler_dist.reports.ownership import claim_estimate
from ruler_dist.reports.workload import Workload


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


class EstimateStore:
    def __init__(self, folder: RunFolder, *, resume: bool) -> None:
        self.folder = folder
        self._checkpoints = Checkpoints(folder.estimate_checkpoint, "estimate", _Notes)
        self._earlier = self._checkpoints.load() if resume else None

    def open(self, settings: dict[str, Any], catalog: Catalog) -> None:
        """Hold the catalog to the files that the work started with."""
        self._settings = settings
        if self._earlier is not None:
            check_settings(self._earlier.identity, settings)
            catalog.pinned = self._earlier.content.files

    def counted(self, fingerprints: dict[str, str], source: Source | None) -> EstimateState:
        """What has been counted. It saves itself as it grows."""
        identity = Identity(self._settings, fingerprints)
        files = {} if source is None else {source.location: source.files}

        def save(counted: EstimateState) -> None:
            counts = {name: _Count.of(counted.done[name], t) for name, t in counted.tallies.items()}
            self._checkpoints.save(identity, _Notes(files, counts), {})

        counted = EstimateState(changed=lambda now: save(now) if self._checkpoints.is_due else None)
        if self._earlier is None:
            save(counted)
            return counted
        check_inputs(self._earlier.identity, identity)
        for population, count in self._earlier.content.counts.items():
            if population == "data" and not count.sums:
                continue  # The first release counted less of each row, so the rows are read again.
            counted.done[population], counted.tallies[population] = count.done, count.tally()
        return counted

    def close(self, measurement: Measurement, work: Workload) -> None:
        self.folder.workload.write(to_json(work))
        self.folder.measurement.write(to_json(measurement))


@contextmanager
def open_store(out: str | None, *, resume: bool) -> Iterator[EstimateStore | None]:
    if out is None:
        if resume:
            raise InputError("usage", "--resume needs --out, the folder to resume.")
        yield None
        return
    with claim_estimate(out, resume=resume) as folder:
        yield EstimateStore(folder, resume=resume)
