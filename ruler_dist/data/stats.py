"""The first pass over a split: it checks every row, and keeps counts and a sample."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ruler_dist.core.arrays import Ints
from ruler_dist.core.errors import InputError
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.fills import fill_gaps, fit_fills
from ruler_dist.domain.rows import Flaws, Rows
from ruler_dist.domain.sampling import Sampling

if TYPE_CHECKING:  # Arrow is slow to import, and most workers need none.
    from ruler_dist.data.parts import Part
    from ruler_dist.data.reader import Reader
    from ruler_dist.data.splits import Selection

_SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 10_000_000
_MOST_PARTS = 64
_PLACES = 4


@dataclass(frozen=True)
class SplitStats:
    """``classes`` counts the rows of each.

    ``digest`` changes with the rows' order or their float32 values, and ``digits`` with any digit.
    """

    rows: int
    classes: Ints
    flaws: Flaws
    digest: str
    sample: Rows
    digits: int = 0

    @classmethod
    def join(cls, parts: Iterable["SplitStats"]) -> "SplitStats":
        parts = list(parts)
        return cls(
            sum(part.rows for part in parts),
            np.sum([part.classes for part in parts], axis=0),
            sum((part.flaws for part in parts), Flaws()),
            hashlib.sha256("".join(part.digest for part in parts).encode()).hexdigest(),
            Rows.join([part.sample for part in parts]),
            sum(part.digits for part in parts) % 2**64,
        )


def sample_share(selection: "Selection", features: int, *, streams: bool = False) -> float:
    """The share of a selection that the driver holds: all of a small one, unless it is streamed."""
    if selection.source.is_small(features) and not streams:
        return 1
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS / features) / selection.expected_rows


def scan_part(share: float, part: "Part") -> SplitStats:
    """``share`` of the rows, in their order, go into the sample."""
    stream = seeded(0, "sample").child(part.shard.first_in_source, part.spans[0].start)
    digest, flaws, sample = hashlib.sha256(), Flaws(), []
    digits = 0
    count, classes = 0, np.zeros(len(part.reader.classes), np.int64)
    for rows in part:
        digest.update(rows.values.astype(np.float32, copy=False).tobytes() + rows.labels.tobytes())
        if rows.features.itemsize == 8:
            digits += rows.digest
        if rows.weights is not None:
            digest.update(rows.weights.tobytes())
        if rows.probabilities is not None:
            digest.update(rows.probabilities.tobytes())
        if len(classes):
            classes += np.bincount(rows.labels[rows.labelled], minlength=len(classes))
        sample.append(rows[stream.uniform(count, count + len(rows)) < share])
        count, flaws = count + len(rows), flaws + rows.flaws
    return SplitStats(count, classes, flaws, digest.hexdigest(), Rows.join(sample), digits)


def sample_rows(selection: "Selection", reader: "Reader", *, streams: bool = False) -> Rows:
    """A bounded sample, from parts that are spread over the selection."""
    parts = selection.parts(reader)
    stride = -(-len(parts) // _MOST_PARTS)
    share = stride * sample_share(selection, len(reader.domain.axes), streams=streams)
    return Rows.join([scan_part(share, each).sample for each in parts[::stride]])


def sample_by_group(
    selection: "Selection", reader: "Reader", sampling: Sampling, stream: Stream
) -> Rows:
    """Weighted rows from the whole of a selection. Workers draw those of a large one."""
    parts = selection.parts(reader)
    drawn = selection.source.parallel_map(functools.partial(_draw, sampling, stream), parts)
    return sampling.weighted(Rows.join(list(drawn)))


def _draw(sampling: Sampling, stream: Stream, part: "Part") -> Rows:
    stream, count, drawn = stream.child(part.shard.first_in_source, part.spans[0].start), 0, []
    for rows in part:
        drawn.append(sampling.draw(rows, stream.uniform(count, count + len(rows))))
        count += len(rows)
    return Rows.join(drawn)


def filled_sample(selection: "Selection", reader: "Reader") -> Rows:
    """A small sample, in which a feature without a fill takes one from the sample itself."""
    rows = sample_rows(selection, dataclasses.replace(reader, gaps=True), streams=True)
    fill_gaps(rows.features, Domain(fit_fills(reader.domain.features, rows.features)))
    return rows


def first_rows(selection: "Selection", reader: "Reader", most: int) -> list[Rows]:
    """A few rows from each of a few places. A flawed batch is left for the command to refuse."""
    parts = selection.parts(dataclasses.replace(reader, gaps=True))
    chosen = parts[:: -(-len(parts) // _PLACES)]
    found = []
    for part in chosen:
        with suppress(InputError):
            found.append(next(iter(part)).sample(most // len(chosen), seeded(0, "probe")))
    return found
