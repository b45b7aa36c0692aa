"""Writing tables for users: CSV or Parquet, whole or not at all."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import replacing

_FORMULA = r"^[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[+\-]\d+(\.\d+)?([eE][+\-]?\d+)?$"


def write_table(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write in the format that the extension names. A failure leaves ``path`` as it was."""
    check_table_suffix(path)
    write = _write_csv if path.suffix.lower() == ".csv" else _write_parquet
    with replacing(path) as draft:
        write(draft, schema, batches)


def check_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError("usage", f"Cannot write {path}: name a .csv or a .parquet file.")


def _write_parquet(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    for field in schema:
        if pa.types.is_nested(field.type):
            raise InputError(
                "bad_output", f"CSV cannot hold column {field.name!r} ({field.type}). Use .parquet."
            )
    header = _inert(pa.array(schema.names)).to_pylist()

    def inert(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([_inert(column) for column in batch.columns], names=header)

    empty = pa.RecordBatch.from_pylist([], schema=schema)
    with pyarrow.csv.CSVWriter(str(path), inert(empty).schema) as writer:
        for batch in batches:
            writer.write_batch(inert(batch))


def _inert(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return column
    try:
        text = column.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(
            "bad_output", f"CSV cannot hold a column of {kind}. Use .parquet."
        ) from error
    runs = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _PLAIN_NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
