"""The train, validation and test splits, each a selection of a source's rows."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from ruler_dist.config.schema import Data
from ruler_dist.data.reader import Reader
from ruler_dist.data.rows import Flaws, Rows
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
        shard, keep = self.shard, None
        columns = self.reader.columns(shard.schema, shard.start.file).values()
        first = shard.first_in_source
        for batch, origin in shard.batches(list(dict.fromkeys(columns))):
            if self.share is not None:
                lots = self.share.stream.uniform(first, first + len(batch))
                keep = (self.share.low <= lots) & (lots < self.share.high)
            first += len(batch)
            yield self.reader.read(batch, origin, keep)


@dataclass(frozen=True)
class Selection:
    """Every row of a source, or a share of them."""

    source: Source
    share: Share | None = None

    def parts(self, reader: Reader) -> list[Part]:
        """Check the schema, and hand out the shards."""
        reader.columns(self.source.schema, self.source.location)
        if not self.source.rows:
            raise InputError("no_rows", f"{self.source.location} has no rows.")
        return [Part(shard, reader, self.share) for shard in self.source.shards]

    def load(self, reader: Reader) -> Rows:
        """Read and check every row."""
        rows = Rows.join([rows for part in self.parts(reader) for rows in part])
        self._check_count(len(rows))
        return rows

    def count(self, reader: Reader) -> tuple[int, Flaws]:
        """Check every row, and keep none."""
        count, flaws = 0, Flaws()
        for rows in itertools.chain.from_iterable(self.parts(reader)):
            count, flaws = count + len(rows), flaws + rows.flaws
        self._check_count(count)
        return count, flaws

    def _check_count(self, rows: int) -> None:
        if not rows:
            raise InputError(
                "no_rows",
                f"Of the {self.source.rows} rows of {self.source.location}, too few have a label "
                "to fill every split. Add rows, or set data.validation and data.test.",
            )


class Catalog:
    """The data of one command. It opens each source once, so a CSV file is converted once."""

    def __init__(self, data: Data, tables: Mapping[SplitName, object] | None = None) -> None:
        """``tables`` are in memory, and stand in for the config's paths."""
        self._data = data
        self._opened: dict[str, Source] = {}
        self._given = {
            name: Source.of_table(table, f"the {name} table")
            for name, table in (tables or {}).items()
        }

    def open(self, location: str) -> Source:
        if location not in self._opened:
            self._opened[location] = Source(location, self._data.csv, self._data.label)
        return self._opened[location]

    def has(self, name: SplitName) -> bool:
        """Whether a split has a source of its own."""
        return name in self._given or getattr(self._data, name) is not None

    def source(self, name: SplitName) -> Source:
        """The source that holds a split."""
        if not self.has(name) and not self.has("train"):
            raise InputError("bad_config", f"The config names no {name} rows. Set data.{name}.")
        own = name if self.has(name) else "train"
        return self._given.get(own) or self.open(getattr(self._data, own))

    def select(self, name: SplitName, seed: int) -> Selection:
        """One split. ``seed`` serves where the config has no ``split_seed``."""
        if name != "train" and self.has(name):
            return Selection(self.source(name))
        test_from = 1.0 if self.has("test") else 1 - _HELD_OUT
        validation_from = test_from if self.has("validation") else test_from * (1 - _HELD_OUT)
        low, high = {
            "train": (0.0, validation_from),
            "validation": (validation_from, test_from),
            "test": (test_from, 1.0),
        }[name]
        own_seed = self._data.split_seed
        stream = seeded(seed if own_seed is None else own_seed, "split")
        return Selection(self.source(name), Share(stream, low, high))
