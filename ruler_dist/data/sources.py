"""Tables on disk or in memory, cut into shards that any worker can read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq

from ruler_dist.config.schema import Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.retrying import patiently
from ruler_dist.core.scratch import ScratchFolder
from ruler_dist.core.storage import Location
from ruler_dist.data import cells, csv_files, schemas
from ruler_dist.data.cells import Notation, Origin
from ruler_dist.data.csv_files import CsvRequest
from ruler_dist.data.files import File, FileList, list_files, restrict
from ruler_dist.data.shards import BATCH_ROWS, IPC_SUFFIXES, Shard, reading

MAX_CLASSES = 1000

# Up to here, a table is held in memory, and travels through Ray's object store.
_SMALL_ROWS = 1_000_000
_SMALL_CELLS = 32_000_000


class Source:
    """A table. Opening one reads the metadata of Parquet and IPC files, and converts CSV.

    The rows of one that ``is_private`` lie in this process's temporary folder.
    """

    @patiently
    def __init__(
        self, location: str, csv: CsvRequest | None = None, only: list[File] | None = None
    ) -> None:
        """A file, a folder, a glob or a URI."""
        place = Location(location)
        listing = list_files(place) if only is None else restrict(list_files(place), only)
        self.location, self.files, self._is_remote = str(place), listing.files, place.is_remote
        #: The frame or array that the rows were given as, if they were.
        self.original: Any = None
        names = {file.path: file.path for file in self.files}
        self.is_private = (kind := _format(listing)) == "csv"
        if not self.is_private:
            self._index(names, kind, listing.filesystem, listing.folder, Notation())
            return
        self._scratch, csv = ScratchFolder(), csv or CsvRequest()
        scratch = self._scratch.path
        targets = {
            name: scratch / f"{name.removeprefix(listing.folder or '').lstrip('/')}.parquet"
            for name in names
        }
        csv_files.convert(listing.filesystem, targets, csv)
        names = {target.as_posix(): name for name, target in targets.items()}
        folder = listing.folder and scratch.as_posix()
        self._index(names, "parquet", None, folder, csv_files.notation(csv.options))

    @classmethod
    def of_table(cls, table: Any, name: str) -> "Source":
        """A frame, a NumPy matrix, or an Arrow table or dataset. Messages call it ``name``."""
        source = cls.__new__(cls)
        source.is_private, source._is_remote, source._scratch = True, False, ScratchFolder()
        source.location, source.files, source.original = name, [], table
        file = source._scratch.path / "rows.parquet"
        try:
            if hasattr(table := schemas.as_frame(table), "iloc"):
                table = schemas.from_frame(table)
            elif hasattr(table, "to_arrow"):
                table = table.to_arrow()
            data = table if isinstance(table, ds.Dataset) else ds.dataset(pa.table(table))
            schema = schemas.common_schema([data.schema], name)
            with pq.ParquetWriter(file, schema) as writer:
                for batch in data.to_batches(batch_size=BATCH_ROWS):
                    writer.write_batch(batch if batch.schema.equals(schema) else batch.cast(schema))
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                "bad_file",
                f"Cannot read {name}: give a polars or pandas frame, a NumPy matrix, an Arrow "
                f"table or dataset, or a path, with one type in each column. {error}",
            ) from error
        source._index({str(file): name}, "parquet", None, None, Notation())
        return source

    def batches(self, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, Origin]]:
        for shard in self.shards:
            yield from shard.batches(columns)

    def is_small(self, features: int) -> bool:
        return self.rows <= min(_SMALL_ROWS, _SMALL_CELLS // features)

    def travels(self, features: int) -> bool:
        """Whether the driver reads the rows for the workers, which then need no shared disk."""
        return self.is_private or (self.is_small(features) and not self._is_remote)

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
        for batch, origin in self.batches([column]):
            found += cells.count_values(batch.column(0), origin)
            if len(found) > MAX_CLASSES:
                raise InputError(
                    "too_large",
                    f"{self.location}: the label {name!r} has over {MAX_CLASSES:,} distinct "
                    "values. Set data.label to a column of classes, or model.task to regression.",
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
        self._labels: dict[str, tuple[Value, ...]] = {}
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
                return [(each, each.row_groups[0].num_rows) for each in file.split_by_row_group()]

        files = list(dataset.get_fragments())
        # A store's latency would add up over thousands of files.
        with ThreadPoolExecutor(16 if self._is_remote else 1) as pool:
            listed = list(pool.map(pieces, files))
        held = schemas.common_schema(_distinct_schemas(files, names), self.location)
        # A key that the files hold too is read from them, in their own type.
        only_keys = [key for key in keys if key.name not in held.names]
        self.schema: pa.Schema = pa.schema([*held, *only_keys], held.metadata)
        if len(only_keys) < len(keys):
            partitioning = ds.partitioning(pa.schema(only_keys), flavor="hive")
            options = {"partitioning": partitioning, "partition_base_dir": folder}
            dataset = ds.dataset(paths, self.schema, kind, filesystem, **options)
            listed = list(map(pieces, dataset.get_fragments()))
        self.shards: list[Shard] = []
        self.rows = 0
        for own, name in zip(listed, names.values(), strict=True):
            first_of_file = self.rows
            for fragment, rows in own:
                if rows:
                    start = Origin(name, self.rows - first_of_file, notation)
                    self.shards.append(Shard(fragment, self.schema, start, self.rows, rows))
                    self.rows += rows


def _distinct_schemas(files: Sequence[ds.Fragment], names: dict[str, str]) -> list[pa.Schema]:
    found: list[pa.Schema] = []
    for file in files:
        with reading(names[file.path]):
            if not found or file.physical_schema != found[-1]:
                found.append(file.physical_schema)
    return found


def _format(listing: FileList) -> str:
    path = listing.files[0].path
    if (suffix := PurePosixPath(path).suffix.lower()) in IPC_SUFFIXES:
        return "ipc"
    with reading(path), listing.filesystem.open_input_file(path) as file:
        return "parquet" if suffix == ".parquet" or file.read(4) == b"PAR1" else "csv"
