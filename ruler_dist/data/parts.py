"""The parts of shards that a worker reads by itself."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import pyarrow as pa

from ruler_dist.core.randomness import Stream
from ruler_dist.data.files.ray_datasets import Block
from ruler_dist.data.layout import CellReader
from ruler_dist.data.reader import Reader
from ruler_dist.data.shards import Shard
from ruler_dist.domain.rows import Rows


@dataclass(frozen=True)
class Share:
    """The rows whose random number, found from their index in the source, is in [low, high)."""

    stream: Stream
    low: float
    high: float


@dataclass(frozen=True)
class Part:
    """The rows of a share that lie in some ``spans`` of a shard, which are in order."""

    shard: Shard
    spans: tuple[range, ...]
    reader: Reader
    share: Share | None
    cells: CellReader | None = None

    def __iter__(self) -> Iterator[Rows]:
        shard = self.shard
        columns = list(self.reader.columns(shard.schema, shard.start.file).values())
        if self.cells is not None:
            columns += self.cells.needs
        for batch, origin in shard.batches(list(dict.fromkeys(columns))):
            first = origin.first_row - shard.start.first_row
            for span in self.spans:
                start, stop = max(span.start, first), min(span.stop, first + len(batch))
                if start < stop:
                    yield self._read(batch.slice(start - first, stop - start), start)
            if first + len(batch) >= self.spans[-1].stop:
                return

    def pickled(self) -> bytes:
        if not isinstance(self.shard.fragment, Block):
            return pickle.dumps(self)
        import ray.cloudpickle

        # Only Ray's own pickler tells another process where a block is kept.
        return bytes(cast(Any, ray.cloudpickle).dumps(self))

    def _read(self, batch: pa.RecordBatch, start: int) -> Rows:
        origin, keep = self.shard.start, None
        first = self.shard.first_in_source + start
        if self.share is not None:
            uniforms = self.share.stream.uniform(first, first + len(batch))
            keep = (self.share.low <= uniforms) & (uniforms < self.share.high)
        rows = self.reader.read(batch, replace(origin, first_row=origin.first_row + start), keep)
        return rows if self.cells is None else self.cells.attach(rows, batch, first)
