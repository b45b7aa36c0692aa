"""Shards: the pieces of a dataset that can be read apart from each other."""

import itertools
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from ruler_dist.core.errors import InputError
from ruler_dist.core.retrying import BackOff
from ruler_dist.data.cells import Origin

BATCH_ROWS = 65_536
IPC_SUFFIXES = (".arrow", ".feather", ".ipc")

# A longer row group is streamed in small reads, and shared among workers.
LONG_SHARD = 1 << 18


@dataclass(frozen=True)
class Shard:
    """A row group of a Parquet file, an Arrow IPC file, or a block of a Ray Dataset.

    ``start`` locates its first row.
    """

    fragment: Any
    schema: pa.Schema
    start: Origin
    first_in_source: int
    rows: int

    def batches(self, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, Origin]]:
        """After a store's passing error, the shard is read again, less the batches it gave."""
        given, back_off = 0, BackOff()
        while True:
            try:
                for batch in itertools.islice(self._read(columns), given, None):
                    yield batch
                    given, back_off = given + 1, BackOff()
                return
            except InputError as error:
                back_off.wait_out(error)

    def _read(self, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, Origin]]:
        origin, options = self.start, None
        if self.rows > LONG_SHARD and isinstance(self.fragment, ds.ParquetFileFragment):
            options = ds.ParquetFragmentScanOptions(
                use_buffered_stream=True, buffer_size=1 << 20, pre_buffer=False
            )
        with reading(origin.file):
            for batch in self.fragment.to_batches(
                schema=self.schema,
                columns=columns,
                batch_size=BATCH_ROWS,
                batch_readahead=0,
                fragment_scan_options=options,
                use_threads=False,
            ):
                yield batch, origin
                origin = replace(origin, first_row=origin.first_row + len(batch))


@dataclass(frozen=True)
class Stretch:
    """Some ``columns`` of neighbouring shards: a worker's share of a pass over a whole table."""

    shards: tuple[Shard, ...]
    columns: list[str]

    @property
    def first_row(self) -> int:
        return self.shards[0].first_in_source

    def __iter__(self) -> Iterator[tuple[pa.RecordBatch, Origin]]:
        for shard in self.shards:
            yield from shard.batches(self.columns)


@contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            "missing_file",
            f"Cannot read {location} on {socket.gethostname()}. Every worker must be able to read "
            "the data at that path: put it on a shared disk or under s3://, as Parquet. "
            f"{error}",
        ) from error
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            "bad_file",
            f"Cannot read {location}. It is damaged, or of another kind than the first file. Data "
            f"must be Parquet, CSV, or Arrow IPC named {', '.join(IPC_SUFFIXES)}. {error}",
        ) from error
