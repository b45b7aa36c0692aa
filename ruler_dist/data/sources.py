"""Arrow datasets on disk, cut into shards that any worker can read."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from ruler_dist.config.schema import Value
from ruler_dist.data.rows import Origin, check_column
from ruler_dist.errors import InputError

MAX_CLASSES = 1000
_BATCH_ROWS = 65_536
_IPC_SUFFIXES = (".arrow", ".feather", ".ipc")


@dataclass(frozen=True)
class Shard:
    """One row group of a Parquet file, or one Arrow IPC file."""

    fragment: ds.Fragment
    schema: pa.Schema
    first_in_file: int
    first_in_source: int

    def batches(self, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, Origin]]:
        row = self.first_in_file
        with _reading(self.fragment.path):
            for batch in self.fragment.to_batches(
                schema=self.schema, columns=columns, batch_size=_BATCH_ROWS, use_threads=False
            ):
                yield batch, Origin(self.fragment.path, row)
                row += batch.num_rows


class Source:
    """A file, a folder or a glob. Opening one reads its metadata, but none of its rows."""

    def __init__(self, location: str) -> None:
        self.location = location
        files, folder = _list_files(location)
        is_ipc = files[0].suffix.lower() in _IPC_SUFFIXES
        with _reading(location):
            dataset = ds.dataset(
                [str(file) for file in files],
                format="ipc" if is_ipc else "parquet",
                partitioning="hive" if folder else None,
                partition_base_dir=folder,
            )
        self.schema: pa.Schema = dataset.schema
        self.shards: list[Shard] = []
        self.rows = 0
        for file in dataset.get_fragments():
            first_of_file = self.rows
            with _reading(file.path):
                for fragment in [file] if is_ipc else file.split_by_row_group():
                    shard = Shard(fragment, self.schema, self.rows - first_of_file, self.rows)
                    if rows := fragment.count_rows() if is_ipc else fragment.row_groups[0].num_rows:
                        self.shards.append(shard)
                        self.rows += rows

    def labels(self, column: str) -> tuple[Value, ...]:
        """The distinct values of the label column, sorted."""
        check_column(self.schema, column, self.location)
        found: set[Value] = set()
        for shard in self.shards:
            for batch, _ in shard.batches([column]):
                values = batch.column(0).unique()
                found.update(values.filter(pc.invert(values.is_null(nan_is_null=True))).to_pylist())
                if len(found) > MAX_CLASSES:
                    raise InputError(
                        "too_large",
                        f"{self.location}: the label {column!r} has over {MAX_CLASSES:,} distinct "
                        "values. Set data.label to a column of classes.",
                    )
        if not all(isinstance(label, Value) for label in found):
            raise InputError(
                "bad_column",
                f"{self.location}: the label {column!r} holds {self.schema.field(column).type}. "
                "Convert it to text, numbers or booleans.",
            )
        return tuple(sorted(found))


def _list_files(location: str) -> tuple[list[Path], str | None]:
    """The files in a fixed order, and the folder whose subfolders may name partitions."""
    if "://" in location:
        raise InputError("bad_file", f"{location} is a URI. Give a path on this machine.")
    path = Path(location).absolute()
    folder = None
    if path.is_file():
        files = [path]
    elif path.is_dir():
        folder = str(path)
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
            f"Cannot read {location}. Data must be Parquet, or Arrow IPC named "
            f"{', '.join(_IPC_SUFFIXES)}; convert anything else first. Arrow says: {error}",
        ) from error
