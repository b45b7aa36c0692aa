"""The train, validation and test splits, each a selection of a source's rows."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ruler_dist.config.schema import Data, Paths, each_path
from ruler_dist.core.errors import InputError, refuse
from ruler_dist.core.randomness import seeded
from ruler_dist.core.storage import Location
from ruler_dist.data.files.csv_files import CsvRequest
from ruler_dist.data.files.listing import File
from ruler_dist.data.parts import Part, Share
from ruler_dist.data.reader import Reader
from ruler_dist.data.shards import LONG_SHARD
from ruler_dist.data.sources import ParallelMap, Source, name_of
from ruler_dist.domain.rows import Rows

SplitName = Literal["train", "validation", "test"]

# Taken from `train` for the test split, then from the rest for validation: 64, 16 and 20 percent.
_HELD_OUT = 0.2
_MOST_PARTS = 16
# More stripes mix the data better, but have more partitions decode the same row group.
_STRIPES_PER_PARTITION = 32
_ENOUGH_TASKS = 16
_TASK_ROWS = 16_384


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
        cells = None if reader.layout is None else reader.layout.of(self.source)
        parts = []
        for shard in self.source.shards:
            # A part decodes its shard from the start, so there are few to a shard.
            starts = range(0, shard.rows, max(LONG_SHARD, math.ceil(shard.rows / _MOST_PARTS)))
            spans = (range(start, min(start + starts.step, shard.rows)) for start in starts)
            parts += [Part(shard, (span,), reader, self.share, cells) for span in spans]
        return parts

    def stripes(self, reader: Reader, partitions: int) -> list[list[Part]]:
        """Short stripes of the rows, dealt to some partitions in turn."""
        reader = replace(reader, layout=None)  # Training needs no more than the features.
        stripe = math.ceil(self.source.rows / (partitions * _STRIPES_PER_PARTITION))
        parts: list[list[Part]] = [[] for _ in range(partitions)]
        for shard in self.source.shards:
            first, spans = shard.first_in_source, dict[int, list[range]]()
            for number in range(first // stripe, (first + shard.rows - 1) // stripe + 1):
                start = number * stripe - first
                span = range(max(0, start), min(shard.rows, start + stripe))
                spans.setdefault(number % partitions, []).append(span)
            for partition, own in spans.items():
                parts[partition].append(Part(shard, tuple(own), reader, self.share))
        return parts

    @property
    def expected_rows(self) -> float:
        return self.source.rows * (self.share.high - self.share.low if self.share else 1)

    def tasks(self, reader: Reader) -> "Tasks":
        source, width = self.source, len(reader.domain.axes)
        return Tasks(self.parts(reader), source.travels(width), source.is_small(width))

    def check_count(self, rows: int) -> None:
        if not rows:
            raise InputError(
                "no_rows",
                f"Of the {self.source.rows} rows of {self.source.location}, too few have a label "
                "to fill every split. Add rows, or set data.validation and data.test.",
            )


@dataclass(frozen=True)
class Tasks:
    """The rows to measure. Parts that are ``carried`` are read here: once, if they are few."""

    parts: Sequence[Part] = ()
    carried: bool = False
    is_small: bool = False

    def __len__(self) -> int:
        return len(self._groups)

    def after(self, done: int) -> Iterator[Iterable[Rows]]:
        if self.carried and self.is_small:
            return map(self._read_once, range(done, len(self)))
        return (list(each) if self.carried else each for each in self._groups[done:])

    @cached_property
    def _groups(self) -> list[Iterable[Rows]]:
        """Many tiny parts are joined, since each task costs as much as thousands of rows."""
        rows = sum(len(span) for part in self.parts for span in part.spans)
        size = max(
            1, min(len(self.parts) // _ENOUGH_TASKS, _TASK_ROWS * len(self.parts) // max(1, rows))
        )
        groups = (self.parts[at : at + size] for at in range(0, len(self.parts), size))
        return [each[0] if size == 1 else _Joined(each) for each in groups]

    def _read_once(self, number: int) -> list[Rows]:
        """Only when its turn comes, so that the workers need not wait for all the rows."""
        if number not in self._held:
            self._held[number] = list(self._groups[number])
        return self._held[number]

    @cached_property
    def _held(self) -> dict[int, list[Rows]]:
        return {}


@dataclass(frozen=True)
class _Joined:
    parts: Sequence[Part]

    def __iter__(self) -> Iterator[Rows]:
        yield Rows.join([rows for part in self.parts for rows in part])


class Catalog:
    """The data of one command. It opens each source once, so a CSV file is converted once."""

    def __init__(
        self, data: Data, tables: Mapping[SplitName, object] | None = None, *, infers: bool = False
    ) -> None:
        """``tables`` are in memory, and stand in for the config's paths."""
        self._data, self._csv = data, CsvRequest.of(data, infers=infers)
        #: By location, the files that work which is being resumed had started with.
        self.pinned: dict[str, list[File]] = {}
        self._opened: dict[Paths, Source] = {}
        self._parallel_map: ParallelMap = map
        #: Whether a share of the training rows is held out even where other rows are tested.
        self.holds_out_test = False
        self.in_memory = bool(tables)
        named = data.label, data.sample_weight, data.exposure, data.decision, data.score
        wanted = [*data.sensitive, *filter(None, named)]
        self._given = {
            name: Source.of_table(table, f"the {name} table", wanted)
            for name, table in (tables or {}).items()
        }

    @property
    def has_ray_dataset(self) -> bool:
        return any(each.is_ray_dataset for each in self._given.values())

    def has_images(self, *others: str | None) -> bool:
        """Whether any of its tables holds images, or of some ``others``. It opens no file."""
        named = filter(None, (self._data.train, self._data.test, *others))
        paths = (Location(path) for each in named for path in each_path(each))
        in_memory = any(each.image_column for each in self._given.values())
        return in_memory or any(path.suffix == ".npz" for path in paths)

    def open(self, location: Paths) -> Source:
        if location not in self._opened:
            only = self.pinned.get(name_of(location))
            self._opened[location] = Source(location, self._csv, only)
            self.read_with(self._parallel_map)
        return self._opened[location]

    def read_with(self, parallel_map: ParallelMap) -> None:
        """From now on, leave the passes over large tables to this."""
        self._parallel_map = parallel_map
        for source in (*self._given.values(), *self._opened.values()):
            if source.is_for_workers:
                source.parallel_map = parallel_map

    def has(self, name: SplitName) -> bool:
        """Whether a split has a source of its own."""
        return name in self._given or getattr(self._data, name) is not None

    def source(self, name: SplitName) -> Source:
        """The source that holds a split."""
        if not self.has(name) and not self.has("train"):
            refuse(f"The config names no {name} rows. Set data.{name}.")
        own = name if self.has(name) else "train"
        return self._given.get(own) or self.open(getattr(self._data, own))

    def select(self, name: SplitName, seed: int) -> Selection:
        """One split. ``seed`` serves where the config has no ``split_seed``."""
        if name != "train" and self.has(name):
            return Selection(self.source(name))
        test_from = 1.0 if self.has("test") and not self.holds_out_test else 1 - _HELD_OUT
        validation_from = test_from if self.has("validation") else test_from * (1 - _HELD_OUT)
        low, high = {
            "train": (0.0, validation_from),
            "validation": (validation_from, test_from),
            "test": (test_from, 1.0),
        }[name]
        own_seed = self._data.split_seed
        stream = seeded(seed if own_seed is None else own_seed, "split")
        return Selection(self.source(name), Share(stream, low, high))
