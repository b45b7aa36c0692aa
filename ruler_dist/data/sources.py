"""Tables on disk or in memory, cut into shards that any worker can read."""

import copy
import itertools
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq

from ruler_dist.config.schema import Paths, Value, each_path
from ruler_dist.core.errors import InputError
from ruler_dist.core.retrying import patiently
from ruler_dist.core.scratch import ScratchFolder, filling_scratch, is_disk_full
from ruler_dist.core.storage import Location
from ruler_dist.data import cells
from ruler_dist.data.cells import Notation, Origin
from ruler_dist.data.files import csv_files, delta, formats, images, ray_datasets, schemas
from ruler_dist.data.files.csv_files import CsvRequest
from ruler_dist.data.files.listing import File, FileList, list_all, restrict
from ruler_dist.data.shards import BATCH_ROWS, Shard, Stretch, reading

MAX_CLASSES = 1000
ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""As ``map``, but perhaps side by side on workers."""

# Up to here, a table is held in memory, and travels through Ray's object store.
_SMALL_ROWS = 1_000_000
_SMALL_CELLS = 32_000_000


class Source:
    """A table. Opening one reads the metadata of Parquet and IPC files, and converts others.

    The rows of one that ``is_private`` lie in this process's temporary folder.
    """

    #: How a pass over the whole table is done, unless it ``is_for_workers`` and there are some.
    parallel_map: ParallelMap = map
    #: The frame or array that the rows were given as, if they were.
    original: Any = None
    #: The columns that were taken from that frame's index.
    from_index: Sequence[str] = ()
    #: The files that are there, and that ``only`` leaves out.
    passed_over: Sequence[File] = ()
    is_ray_dataset = False

    @patiently
    def __init__(
        self, location: Paths, csv: CsvRequest | None = None, only: list[File] | None = None
    ) -> None:
        """A file, a folder, a glob or a URI, a list of those, or a Delta table."""
        places = [*map(Location, each_path(location))]
        table = None
        if len(places) == 1 and delta.is_delta_table(places[0]):
            table = delta.open_delta_table(places[0])
        present = list_all(places) if table is None else table.listing
        listing = present if only is None else restrict(present, only)
        self.location, self.files = name_of(location), listing.files
        self._is_remote = places[0].is_remote
        if only is not None:
            self.passed_over = sorted({*present.files} - {*only}, key=str)
        if table is not None:
            self._index_delta(table, listing)
            return
        paths = [file.path for file in self.files]
        with reading(paths[0]):
            kind = formats.format_of(listing.filesystem, paths)
        self.is_private = kind not in (formats.PARQUET, formats.IPC)
        if not self.is_private:
            arrow_name = "parquet" if kind is formats.PARQUET else "ipc"
            names = {path: path for path in paths}
            self._index(names, arrow_name, listing.filesystem, listing.folder, Notation())
            return
        self._scratch, csv = ScratchFolder(), csv or CsvRequest()
        scratch = self._scratch.path
        targets = {
            path: scratch / f"{path.removeprefix(listing.folder or '').lstrip('/')}.parquet"
            for path in paths
        }
        with filling_scratch():
            if kind is formats.CSV:
                csv_files.convert(listing.filesystem, targets, csv)
            else:
                _convert(listing.filesystem, targets, kind)
        names = {target.as_posix(): path for path, target in targets.items()}
        notation = csv_files.notation(csv.options) if kind is formats.CSV else Notation()
        self._index(names, "parquet", None, listing.folder and scratch.as_posix(), notation)

    @classmethod
    def of_table(
        cls, table: Any, name: str, wanted: Collection[str] = (), notation: Notation | None = None
    ) -> "Source":
        """A frame, a NumPy matrix, an Arrow table or a dataset. Messages call it ``name``.

        A ``wanted`` column that a frame holds only in its index is taken from there.
        """
        source = cls.__new__(cls)
        source.location, source.files = name, []
        if ray_datasets.is_ray_dataset(table):
            source.is_ray_dataset, source.is_private, source._is_remote = True, False, True
            blocks, schema = ray_datasets.blocks_of(table, name)
            source.notation, source.index_columns = notation or Notation(), []
            source._cut(schema, [(name, [(each, each.rows) for each in blocks])])
            return source
        if hasattr(table, "collect_schema") and not hasattr(table, "to_arrow"):
            table = table.collect()  # A polars LazyFrame.
        table = images.as_table(table)
        table, source.from_index = schemas.with_index_levels(table, wanted)
        source.is_private, source._is_remote, source._scratch = True, False, ScratchFolder()
        source.original = table
        file = source._scratch.path / "rows.parquet"
        try:
            if hasattr(table := schemas.as_frame(table), "iloc"):
                table = schemas.from_frame(table)
            elif hasattr(table, "to_arrow"):
                table = table.to_arrow()
            data = table if isinstance(table, ds.Dataset) else ds.dataset(pa.table(table))
            with filling_scratch():
                _write_parquet(file, data.schema, data.to_batches(batch_size=BATCH_ROWS), name)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                "bad_file",
                f"Cannot read {name}: give a polars or pandas frame, a NumPy matrix, an Arrow "
                f"table, a dataset of Arrow or Ray, or a path, with one type to a column. {error}",
            ) from error
        source._index({str(file): name}, "parquet", None, None, notation or Notation())
        return source

    def batches(self, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, Origin]]:
        for shard in self.shards:
            yield from shard.batches(columns)

    def stretches(self, columns: list[str]) -> list[Stretch]:
        """All the rows, for ``parallel_map``. How they are cut does not depend on the workers."""
        runs = itertools.groupby(self.shards, lambda shard: shard.first_in_source // _SMALL_ROWS)
        return [Stretch(tuple(shards), columns) for _, shards in runs]

    @property
    def is_for_workers(self) -> bool:
        """Whether even a look at its columns is left to them."""
        return self.is_ray_dataset or (self.rows > _SMALL_ROWS and not self.is_private)

    def with_dictionaries(self) -> "Source":
        """The same rows, with Parquet's text as the dictionaries that it is stored in.

        That is several times as quick to read and to count, but is not the user's own type.
        """
        texts = [each.name for each in self.schema if each.type in (pa.string(), pa.large_string())]
        kind = pa.dictionary(pa.int32(), pa.string())
        schema = pa.schema([e.with_type(kind) if e.name in texts else e for e in self.schema])
        parquet = ds.ParquetFileFormat(dictionary_columns=texts)
        source, files = copy.copy(self), dict[str, ds.ParquetFileFragment]()
        source.shards = list(self.shards)
        for index, shard in enumerate(self.shards):
            own = shard.fragment
            if not isinstance(own, ds.ParquetFileFragment):
                return self
            with reading(shard.start.file):
                if own.path not in files:
                    files[own.path] = parquet.make_fragment(
                        own.path, own.filesystem, own.partition_expression
                    )
                fragment = files[own.path].subset(row_group_ids=[own.row_groups[0].id])
                # Where files differ in a column's type, Arrow may not cast it to a dictionary.
                held = fragment.physical_schema
                if any(each.name in texts and each.type != kind for each in held):
                    continue
            source.shards[index] = replace(shard, fragment=fragment, schema=schema)
        return source

    def is_small(self, features: int) -> bool:
        return self.rows <= min(_SMALL_ROWS, _SMALL_CELLS // features)

    def travels(self, features: int) -> bool:
        """Whether the driver reads the rows for the workers, which then need no shared disk."""
        return self.is_private or (self.is_small(features) and not self._is_remote)

    @property
    def saved_index(self) -> tuple[str, ...]:
        """The columns of a file that pandas would read as the frame's index."""
        return () if self.notation.is_csv else tuple(self.index_columns)

    @property
    def has_index(self) -> bool:
        """Whether its rows are known by more than their indices, in the user's program."""
        if hasattr(self.original, "iloc"):
            return not schemas.is_numbered(self.original.index)
        return bool(self.saved_index)

    @property
    def image_column(self) -> str | None:
        return next((e.name for e in self.schema if images.is_image_column(e.type)), None)

    def has_column(self, name: str) -> bool:
        return bool(cells.matching_columns(self.schema, name))

    def labels(self, name: str) -> tuple[Value, ...]:
        """The distinct values of the label column, sorted."""
        if name not in self._labels:
            self._labels[name] = self._read_labels(name)
        return self._labels[name]

    def _read_labels(self, name: str) -> tuple[Value, ...]:
        column = cells.find_column(self.schema, name, self.location)
        found: Counter[Value] = Counter()
        for counts in self.parallel_map(_count_labels, self.stretches([column])):
            found += counts
            if len(found) > MAX_CLASSES:
                raise InputError(
                    "too_large",
                    f"{self.location}: column {name!r} has over {MAX_CLASSES:,} distinct values, "
                    f"such as {next(iter(found))!r}, so it holds no classes. Name a column that "
                    "does, or set model.task to regression.",
                )
        found = Counter({cells.scalar(label): count for label, count in found.items()})
        if not all(isinstance(label, Value) for label in found):
            raise InputError(
                "bad_column",
                f"{self.location}: the label {name!r} holds {self.schema.field(column).type}. "
                "Convert it to text, numbers or booleans.",
            )
        return tuple(sorted(cells.usual_spellings(found)))

    def _index(
        self,
        names: dict[str, str],
        kind: str,
        filesystem: Any,
        folder: str | None,
        notation: Notation,
    ) -> None:
        """``names`` gives the files to read, and what messages call each."""
        self.notation, paths = notation, list(names)
        with reading(names[paths[0]]):
            keys = pa.schema([])
            if folder:
                # With an empty schema for the files, Arrow infers the types of the keys alone.
                factory = ds.FileSystemDatasetFactory(
                    filesystem or pyarrow.fs.LocalFileSystem(),
                    paths,
                    ds.ParquetFileFormat(),
                    ds.FileSystemFactoryOptions(folder, ds.HivePartitioning.discover()),
                )
                keys = factory.inspect(fragments=0)
            dataset = ds.dataset(
                paths,
                schema=keys,
                format=kind,
                filesystem=filesystem,
                partitioning=ds.partitioning(keys, flavor="hive") if len(keys) else None,
                partition_base_dir=folder,
            )

        def pieces(file: ds.Fragment) -> list[tuple[ds.Fragment, int]]:
            with reading(names[file.path]):
                if kind == "ipc":
                    return [(file, file.count_rows())]
                return _row_groups(file)

        files = list(dataset.get_fragments())
        # A store's latency would add up over thousands of files.
        with ThreadPoolExecutor(16 if self._is_remote else 1) as pool:
            listed = list(pool.map(pieces, files))
        distinct = _distinct_schemas(files, names)
        #: The columns that were a frame's index, and so no input of a model.
        self.index_columns = schemas.index_columns(distinct, is_csv=notation.is_csv)
        held = schemas.without_index_note(schemas.common_schema(distinct, self.location))
        # A key that the files hold too is read from them, in their own type.
        only_keys = [key for key in keys if key.name not in held.names]
        schema = pa.schema([*held, *only_keys], held.metadata)
        if len(only_keys) < len(keys):
            partitioning = ds.partitioning(pa.schema(only_keys), flavor="hive")
            options = {"partitioning": partitioning, "partition_base_dir": folder}
            dataset = ds.dataset(paths, schema, kind, filesystem, **options)
            listed = list(map(pieces, dataset.get_fragments()))
        self._cut(schema, zip(names.values(), listed, strict=True))

    def _index_delta(self, table: delta.DeltaRows, listing: FileList) -> None:
        self.is_private = table.batches is not None
        if table.batches is not None:
            self._scratch = ScratchFolder()
            file = self._scratch.path / "rows.parquet"
            with filling_scratch(), reading(self.location):
                _write_parquet(file, table.batches.schema, table.batches, self.location)
            self._index({str(file): self.location}, "parquet", None, None, Notation())
            return
        self.notation, self.index_columns = Notation(), []
        by_path = {f"{listing.folder}/{each.path}": each for each in table.dataset.get_fragments()}
        with reading(self.location), ThreadPoolExecutor(16 if self._is_remote else 1) as pool:
            paths = [file.path for file in listing.files]
            listed = list(pool.map(_row_groups, (by_path[path] for path in paths)))
        schema = schemas.common_schema([table.dataset.schema], self.location)
        self._cut(schema, zip(paths, listed, strict=True))

    def _cut(self, schema: pa.Schema, files: Iterable[tuple[str, list[tuple[Any, int]]]]) -> None:
        """``files`` has each one's name, and its fragments with their rows."""
        self.schema: pa.Schema = schema
        self._labels: dict[str, tuple[Value, ...]] = {}
        self.shards: list[Shard] = []
        self.rows = 0
        for name, own in files:
            first_of_file = self.rows
            for fragment, rows in own:
                if rows:
                    start = Origin(name, self.rows - first_of_file, self.notation)
                    self.shards.append(Shard(fragment, self.schema, start, self.rows, rows))
                    self.rows += rows


def name_of(location: Paths) -> str:
    """What messages and checkpoints call it."""
    return ", ".join(str(Location(each)) for each in each_path(location))


def _row_groups(file: ds.ParquetFileFragment) -> list[tuple[ds.Fragment, int]]:
    return [(each, each.row_groups[0].num_rows) for each in file.split_by_row_group()]


def _count_labels(stretch: Stretch) -> Counter[Value]:
    found: Counter[Value] = Counter()
    for batch, origin in stretch:
        found += cells.count_values(batch.column(0), origin)
        if len(found) > MAX_CLASSES:
            break
    return found


def _distinct_schemas(files: Sequence[ds.Fragment], names: dict[str, str]) -> list[pa.Schema]:
    found: list[pa.Schema] = []
    for file in files:
        with reading(names[file.path]):
            if not found or file.physical_schema != found[-1]:
                found.append(file.physical_schema)
    return found


def _convert(filesystem: Any, targets: Mapping[str, Path], kind: formats.Format) -> None:
    assert kind.read is not None
    for path, target in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with formats.open_unpacked(filesystem, path) as file:
                batches = kind.read(file)
                _write_parquet(target, batches.schema, batches, path)
        except (*formats.DAMAGE, pa.ArrowException, ValueError, struct.error) as error:
            if is_disk_full(error):
                raise
            raise InputError("bad_file", f"Cannot read {path} as {kind.name}: {error}") from error


def _write_parquet(
    file: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], name: str
) -> None:
    """Small batches are joined, since each row group becomes a shard."""
    schema, waiting = schemas.common_schema([schema], name), list[pa.RecordBatch]()
    rows = 0
    size = images.GROUP_ROWS if any(map(images.is_image_column, schema.types)) else BATCH_ROWS
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            waiting.append(batch if batch.schema.equals(schema) else batch.cast(schema))
            if (rows := rows + len(batch)) >= BATCH_ROWS:
                writer.write_table(pa.Table.from_batches(waiting), size)
                waiting, rows = [], 0
        if rows:
            writer.write_table(pa.Table.from_batches(waiting), size)
