"""Tables on disk or in memory, cut into shards that any worker can read."""

import glob
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from ruler_dist.config.schema import Csv, Value
from ruler_dist.data import cells, csv_files
from ruler_dist.data.cells import Notation, Origin
from ruler_dist.errors import InputError

MAX_CLASSES = 1000
_BATCH_ROWS = 65_536
_IPC_SUFFIXES = (".arrow", ".feather", ".ipc")


@dataclass(frozen=True)
class Shard:
    """One row group of a Parquet file, or one Arrow IPC file. ``start`` locates its first row."""

    fragment: ds.Fragment
    schema: pa.Schema
    start: Origin
    first_in_source: int

    def batches(self, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, Origin]]:
        origin = self.start
        with _reading(origin.file):
            for batch in self.fragment.to_batches(
                schema=self.schema, columns=columns, batch_size=_BATCH_ROWS, use_threads=False
            ):
                yield batch, origin
                origin = Origin(origin.file, origin.first_row + len(batch), origin.notation)


class Source:
    """A table. Opening one reads the metadata of Parquet and IPC files, and converts CSV."""

    def __init__(self, location: str, csv: Csv | None = None, label: str | None = None) -> None:
        """A file, a folder or a glob. A CSV file without a header may lack the ``label``."""
        self.location = location
        self.files, folder = _list_files(location)
        names, kind = {str(file): str(file) for file in self.files}, _format(self.files[0])
        notation = Notation()
        if kind == "csv":
            base, scratch = folder or self.files[0].anchor, self._scratch()
            targets = {f: scratch / f"{f.relative_to(base)}.parquet" for f in self.files}
            csv_files.convert(targets, csv or Csv(), label)
            names = {str(target): str(file) for file, target in targets.items()}
            kind, folder, notation = "parquet", folder and scratch, csv_files.notation(csv or Csv())
        self._index(names, kind, folder, notation)

    @classmethod
    def of_table(cls, table: Any, name: str) -> "Source":
        """A pandas frame, or an Arrow table or dataset. ``name`` stands for it in messages."""
        source = cls.__new__(cls)
        source.location, source.files, file = name, [], source._scratch() / "rows.parquet"
        try:
            if hasattr(table, "iloc"):
                table = pa.Table.from_pandas(table.rename(columns=str), preserve_index=False)
            data = table if isinstance(table, ds.Dataset) else ds.dataset(pa.table(table))
            with pq.ParquetWriter(file, data.schema) as writer:
                for batch in data.to_batches(batch_size=_BATCH_ROWS):
                    writer.write_batch(batch)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(
                "bad_file",
                f"Cannot read {name}: give a pandas frame, an Arrow table or dataset, or a path, "
                f"with one type in each column. {error}",
            ) from error
        source._index({str(file): name}, "parquet", None, Notation())
        return source

    def batches(self, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, Origin]]:
        for shard in self.shards:
            yield from shard.batches(columns)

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
        self, names: dict[str, str], kind: str, folder: Path | None, notation: Notation
    ) -> None:
        """``names`` gives the files to read, and what messages call each."""
        with _reading(self.location):
            dataset = ds.dataset(
                list(names),
                format=kind,
                partitioning="hive" if folder else None,
                partition_base_dir=folder and str(folder),
            )
        files = list(dataset.get_fragments())
        self.schema: pa.Schema = _widest_schema(dataset.schema, files)
        self.shards: list[Shard] = []
        self.rows = 0
        for file, name in zip(files, names.values(), strict=True):
            first_of_file = self.rows
            with _reading(name):
                for part in [file] if kind == "ipc" else file.split_by_row_group():
                    start = Origin(name, self.rows - first_of_file, notation)
                    if rows := part.count_rows() if kind == "ipc" else part.row_groups[0].num_rows:
                        self.shards.append(Shard(part, self.schema, start, self.rows))
                        self.rows += rows


def _widest_schema(first: pa.Schema, files: Sequence[ds.Fragment]) -> pa.Schema:
    """A column may be empty or whole in the first file, and show its type in a later one."""
    schemas = [first]
    for file in files[1:]:
        with _reading(file.path):
            if file.physical_schema != schemas[-1]:
                schemas.append(file.physical_schema)
    # Types that have no common one, such as a dictionary and text, are cast as they are read.
    with suppress(pa.ArrowException):
        return pa.unify_schemas(schemas, promote_options="permissive")
    return first


def _format(file: Path) -> str:
    if file.suffix.lower() in _IPC_SUFFIXES:
        return "ipc"
    with _reading(str(file)), file.open("rb") as stream:
        is_parquet = file.suffix.lower() == ".parquet" or stream.read(4) == b"PAR1"
    return "parquet" if is_parquet else "csv"


def _list_files(location: str) -> tuple[list[Path], Path | None]:
    """The files in a fixed order, and the folder whose subfolders may name partitions."""
    if "://" in location:
        raise InputError("bad_file", f"{location} is a URI. Give a path on this machine.")
    path = Path(location).expanduser().resolve()
    folder = None
    if path.is_file():
        files = [path]
    elif path.is_dir():
        folder = path
        # Writers keep markers and checksums under these prefixes.
        files = [
            file
            for file in path.rglob("*")
            if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        ]
    else:
        files = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    files = sorted(file for file in files if file.is_file())
    if not files:
        raise InputError("missing_file", f"There is no data file at {location}. Check the path.")
    return files, folder


@contextmanager
def _reading(location: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            "bad_file",
            f"Cannot read {location}. Data must be Parquet, CSV, or Arrow IPC named "
            f"{', '.join(_IPC_SUFFIXES)}, and one kind throughout. Arrow says: {error}",
        ) from error
