"""The train, validation and test splits, each a selection of a source's rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ruler_dist.config.schema import Data
from ruler_dist.data.rows import Reader, Rows
from ruler_dist.data.sources import Shard, Source
from ruler_dist.errors import InputError
from ruler_dist.randomness import Stream, seeded

SplitName = Literal["train", "validation", "test"]

# Taken from `train` for the test split, then from the rest for validation: 64, 16 and 20 percent.
_HELD_OUT = 0.2


@dataclass(frozen=True)
class Share:
    """The rows whose random number, found from their place in the source, is in [low, high)."""

    stream: Stream
    low: float
    high: float


@dataclass(frozen=True)
class Part:
    """What one shard holds of a selection. A worker reads it by itself."""

    shard: Shard
    reader: Reader
    share: Share | None

    def __iter__(self) -> Iterator[Rows]:
        first = self.shard.first_in_source
        for batch, origin in self.shard.batches(self.reader.columns):
            rows = self.reader.read(batch, origin)
            if self.share is not None:
                lots = self.share.stream.uniform(first, first + len(rows))
                rows = rows[(self.share.low <= lots) & (lots < self.share.high)]
            first += batch.num_rows
            yield rows


@dataclass(frozen=True)
class Selection:
    """Every row of a source, or a share of them."""

    source: Source
    share: Share | None = None

    def parts(self, reader: Reader) -> list[Part]:
        """Check the schema, and hand out the shards."""
        reader.check_schema(self.source.schema, self.source.location)
        if not self.source.rows:
            raise InputError("no_rows", f"{self.source.location} has no rows.")
        return [Part(shard, reader, self.share) for shard in self.source.shards]

    def load(self, reader: Reader) -> Rows:
        """Read and check every row."""
        rows = Rows.join([rows for part in self.parts(reader) for rows in part])
        self._check_count(len(rows))
        return rows

    def count(self, reader: Reader) -> int:
        """Check every row, and keep none."""
        count = sum(len(rows) for part in self.parts(reader) for rows in part)
        self._check_count(count)
        return count

    def _check_count(self, rows: int) -> None:
        if not rows:
            raise InputError(
                "no_rows",
                f"The {self.source.rows} rows of {self.source.location} are too few to split. "
                "Add rows, or set data.validation and data.test.",
            )


def select(data: Data, name: SplitName, seed: int) -> Selection:
    """One split. ``seed`` serves where the config has no ``split_seed``."""
    own = {"train": None, "validation": data.validation, "test": data.test}[name]
    if own is not None:
        return Selection(Source(own))
    if data.train is None:
        raise InputError("bad_config", f"The config names no {name} rows. Set data.{name}.")
    test_from = 1.0 if data.test else 1 - _HELD_OUT
    validation_from = test_from if data.validation else test_from * (1 - _HELD_OUT)
    low, high = {
        "train": (0.0, validation_from),
        "validation": (validation_from, test_from),
        "test": (test_from, 1.0),
    }[name]
    stream = seeded(seed if data.split_seed is None else data.split_seed, "split")
    return Selection(Source(data.train), Share(stream, low, high))
