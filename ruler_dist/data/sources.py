"""Tables on disk or in memory, cut into shards that any worker can read."""

import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from ruler_dist.config.schema import Csv, Value
from ruler_dist.data import cells, csv_files
from ruler_dist.data.cells import Notation, Origin
from ruler_dist.data.listing import File, Listing, list_files, restrict
from ruler_dist.data.shards import BATCH_ROWS, IPC_SUFFIXES, Shard, reading
from ruler_dist.errors import InputError
from ruler_dist.storage import Location

MAX_CLASSES = 1000

# Up to here, a table is held in memory, and travels through Ray's object store.
_SMALL_ROWS = 1_000_000
_SMALL_CELLS = 32_000_000


class Source:
    """A table. Opening one reads the metadata of Parquet and IPC files, and converts CSV.

    The rows of one that ``is_private`` lie in this process's temporary folder.
    """

    def __init__(
        self,
        location: str,
        csv: Csv | None = None,
        label: str | None = None,
        only: list[File] | None = None,
    ) -> None:
        """A file, a folder, a glob or a URI. A CSV file without a header may lack the ``label``."""
        place = Location(location)
        listing = list_files(place) if only is None else restrict(list_files(place), only)
        self.location, self.files, self._is_remote = str(place), listing.files, place.is_remote
        names = {file.path: file.path for file in self.files}
        self.is_private = (kind := _format(listing)) == "csv"
        if not self.is_private:
            self._index(names, kind, listing.filesystem, listing.folder, Notation())
            return
        scratch, csv = self._scratch(), csv or Csv()
        targets = {
            name: scratch / f"{name.removeprefix(listing.folder or '').lstrip('/')}.parquet"
            for name in names
        }
        csv_files.convert(listing.filesystem, targets, csv, label)
        names = {target.as_posix(): name for name, target in targets.items()}
        folder = listing.folder and scratch.as_posix()
        self._index(names, "parquet", None, folder, csv_files.notation(csv))

    @classmethod
    def of_table(cls, table: Any, name: str) -> "Source":
        """A pandas frame, or an Arrow table or dataset. ``name`` stands for it in messages."""
        source = cls.__new__(cls)
        source.is_private, source._is_remote = True, False
        source.location, source.files, file = name, [], source._scratch() / "rows.parquet"
        try:
            if hasattr(table, "iloc"):
                table = pa.Table.from_pandas(table.rename(columns=str), preserve_index=False)
            data = table if isinstance(table, ds.Dataset) else ds.dataset(pa.table(table))
            with pq.ParquetWriter(file, data.schema) as writer:
                for batch in data.to_batches(batch_size=BATCH_ROWS):
                    writer.write_batch(batch)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(
                "bad_file",
                f"Cannot read {name}: give a pandas frame, an Arrow table or dataset, or a path, "
                f"with one type in each column. {error}",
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
        column = cells.find_column(self.schema, name, self.location)
        found: Counter[Value] = Counter()
        for batch, origin in self.batches([column]):
            found += cells.count_values(batch.column(0), origin)
            if len(found) > MAX_CLASSES:
                raise InputError(
                    "too_large",
                    f"{self.location}: the label {name!r} has over {MAX_CLASSES:,} distinct "
                    "values. Set data.label to a column of classes.",
                )
        if not all(isinstance(label, Value) for label in found):
            raise InputError(
                "bad_column",
                f"{self.location}: the label {name!r} holds {self.schema.field(column).type}. "
                "Convert it to text, numbers or booleans.",
            )
        return tuple(sorted(cells.usual_spellings(found)))

    def _scratch(self) -> Path:
        """A private folder that lasts as long as this source."""
        folder = tempfile.mkdtemp(prefix="ruler-dist-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _index(
        self,
        names: dict[str, str],
        kind: str,
        filesystem: Any,
        folder: str | None,
        notation: Notation,
    ) -> None:
        """``names`` gives the files to read, and what messages call each."""
        with reading(next(iter(names.values()))):
            dataset = ds.dataset(
                list(names),
                format=kind,
                filesystem=filesystem,
                partitioning="hive" if folder else None,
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
        self.schema: pa.Schema = _widest_schema(dataset.schema, files)
        self.shards: list[Shard] = []
        self.rows = 0
        for own, name in zip(listed, names.values(), strict=True):
            first_of_file = self.rows
            for fragment, rows in own:
                if rows:
                    start = Origin(name, self.rows - first_of_file, notation)
                    self.shards.append(Shard(fragment, self.schema, start, self.rows, rows))
                    self.rows += rows


def _widest_schema(first: pa.Schema, files: Sequence[ds.Fragment]) -> pa.Schema:
    """A column may be empty or whole in the first file, and show its type in a later one."""
    schemas = [first]
    for file in files[1:]:
        with reading(file.path):
            if file.physical_schema != schemas[-1]:
                schemas.append(file.physical_schema)
    # Types that have no common one, such as a dictionary and text, are cast as they are read.
    with suppress(pa.ArrowException):
        return pa.unify_schemas(schemas, promote_options="permissive")
    return first


def _format(listing: Listing) -> str:
    path = listing.files[0].path
    if (suffix := PurePosixPath(path).suffix.lower()) in IPC_SUFFIXES:
        return "ipc"
    with reading(path), listing.filesystem.open_input_file(path) as file:
        return "parquet" if suffix == ".parquet" or file.read(4) == b"PAR1" else "csv"
