"""Partitions of training rows that are too many to hold. Each generator streams its own.

A source is cut into short stripes, which go to the partitions in turn. Each is then a sample of the
data, even where that is sorted by label, and all are equal however uneven the files. A generator
copies a partition once to a temporary file. An epoch takes the file's short runs of rows in a
seeded order, and a block shuffles the rows of its runs.
"""

import math
import pickle
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from ruler_dist.core.errors import RunError
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows

_RUN_ROWS = 32


@dataclass(frozen=True)
class Partition:
    """Partition ``number`` of ``partitions``, which gives ``blocks`` blocks an epoch.

    Its ``parts`` are pickled, because it goes with every call and they are needed only once. Each
    is opened in turn, since an open one holds its whole file's metadata.
    """

    number: int
    partitions: int
    blocks: int
    parts: tuple[bytes, ...]
    features: int
    dtype: np.dtype[Any]
    stream: Stream


class Spool:
    """A partition on this machine's disk. A record has a row, its label and any weight."""

    def __init__(self, partition: Partition) -> None:
        self._partition, self._rows = partition, 0
        self._width, self._labels = partition.features + 1, np.dtype(np.int64)
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it goes when this object does)
            for rows in (rows for part in partition.parts for rows in pickle.loads(part)):
                order = partition.stream.child(self._rows).shuffled(len(rows), 0, len(rows))
                others = (each for each in (rows.labels, rows.weights) if each is not None)
                records = np.column_stack(
                    [rows.features, *(a.astype(partition.dtype) for a in others)]
                )
                self._width, self._labels = records.shape[1], rows.labels.dtype
                self._file.write(records[order].tobytes())
                self._rows += len(rows)
            self._file.flush()
        except OSError as error:
            raise RunError(
                "write_failed",
                f"A generator cannot keep its rows in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or point TMPDIR elsewhere.",
            ) from error

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def block(self, epoch: Stream, number: int) -> Rows:
        """The originals of an epoch's block ``number``, which must be one of this partition's."""
        partition, runs = self._partition, math.ceil(self._rows / _RUN_ROWS)
        turn = number // partition.partitions
        size = _RUN_ROWS * partition.dtype.itemsize * self._width
        start, stop = turn * runs // partition.blocks, (turn + 1) * runs // partition.blocks
        read = []
        for run in epoch.child("runs", partition.number).shuffled(runs, start, stop).tolist():
            self._file.raw.seek(run * size)
            read.append(self._file.raw.read(size))
        records = np.frombuffer(b"".join(read), partition.dtype).reshape(-1, self._width)
        order = epoch.child("rows", number).shuffled(len(records), 0, len(records))
        features, (labels, *weights) = (
            records[order, : partition.features],
            records[order, partition.features :].T,
        )
        return Rows(features, labels.astype(self._labels), weights=weights[0] if weights else None)
