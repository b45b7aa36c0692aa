"""Training rows that are too many to hold: each generator streams the lanes that it is dealt.

A source is cut into short stripes, which go to the lanes in turn. Every lane is then a sample
of the data, even where that is sorted by label, and the lanes are equal however uneven the files.
A generator copies a lane once to a temporary file. An epoch takes the file's short runs of rows in
a seeded order, and a block shuffles the rows of its runs.
"""

import math
import pickle
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from ruler_dist.data.reader import Reader
from ruler_dist.data.rows import Rows
from ruler_dist.data.shards import Part
from ruler_dist.data.splits import Selection
from ruler_dist.errors import RunError
from ruler_dist.randomness import Stream

# More stripes mix the data better, but have more lanes decode the same row group.
_STRIPES_PER_LANE = 32
_RUN_ROWS = 32


@dataclass(frozen=True)
class Lane:
    """Lane ``number`` of ``lanes``, which gives ``blocks`` blocks an epoch.

    Its ``parts`` are pickled, because it goes with every call and they are needed only once. Each
    is opened in turn, since an open one holds its whole file's metadata.
    """

    number: int
    lanes: int
    blocks: int
    parts: tuple[bytes, ...]
    features: int
    dtype: np.dtype[Any]
    stream: Stream


def lane_parts(selection: Selection, reader: Reader, lanes: int) -> list[list[Part]]:
    stripe = math.ceil(selection.source.rows / (lanes * _STRIPES_PER_LANE))
    parts: list[list[Part]] = [[] for _ in range(lanes)]
    for shard in selection.source.shards:
        first, spans = shard.first_in_source, dict[int, list[range]]()
        for number in range(first // stripe, (first + shard.rows - 1) // stripe + 1):
            start = number * stripe - first
            span = range(max(0, start), min(shard.rows, start + stripe))
            spans.setdefault(number % lanes, []).append(span)
        for lane, own in spans.items():
            parts[lane].append(Part(shard, tuple(own), reader, selection.share))
    return parts


class Spool:
    """A lane on this machine's disk. A record is a row's features and then its label."""

    def __init__(self, lane: Lane) -> None:
        self._lane, self._rows = lane, 0
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it goes when this object does)
            for rows in (rows for part in lane.parts for rows in pickle.loads(part)):
                order = lane.stream.child(self._rows).shuffled(len(rows), 0, len(rows))
                records = np.column_stack([rows.features, rows.labels.astype(lane.dtype)])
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
        """The originals of an epoch's block ``number``, which must be one of this lane's."""
        lane, runs = self._lane, math.ceil(self._rows / _RUN_ROWS)
        turn, size = number // lane.lanes, _RUN_ROWS * lane.dtype.itemsize * (lane.features + 1)
        start, stop = turn * runs // lane.blocks, (turn + 1) * runs // lane.blocks
        read = []
        for run in epoch.child("runs", lane.number).shuffled(runs, start, stop).tolist():
            self._file.raw.seek(run * size)
            read.append(self._file.raw.read(size))
        records = np.frombuffer(b"".join(read), lane.dtype).reshape(-1, lane.features + 1)
        order = epoch.child("rows", number).shuffled(len(records), 0, len(records))
        return Rows(records[order, :-1], records[order, -1].astype(np.int64))
