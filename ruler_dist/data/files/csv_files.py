"""CSV files, converted once to Parquet so that the rest of the product reads one kind of data.

DuckDB splits the text into cells. They are typed here, over the whole file, because a number
column may hold the config's marks for a missing value, and an identifier must keep its digits.
"""

import io
import itertools
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ruler_dist.config.checks import check_feature_count
from ruler_dist.config.probabilities import probability_columns
from ruler_dist.config.schema import Csv, Data
from ruler_dist.core.arrays import Ints
from ruler_dist.core.errors import InputError
from ruler_dist.core.scratch import is_disk_full
from ruler_dist.core.spelling import fold
from ruler_dist.data.cells import NUMBER, Notation, grouped_number
from ruler_dist.data.files.formats import DAMAGE, open_unpacked
from ruler_dist.data.shards import BATCH_ROWS

_ESCAPES = "If a backslash escapes its quotes, as in Spark, set data.csv.escape (--escape)."
_WHOLE = r"^-?\d{1,18}$"
# A leading zero or a 19th digit belongs to a code, and a number would lose it.
_CODE = r"^[+-]?(0\d+|\d{19,})$"
_KINDS = (pa.int64(), pa.float64(), pa.string())

# With a null that no file holds, a null cell is one that its row lacks.
_READ = """FROM read_csv($path, header = false, all_varchar = true, quote = '"', escape = $escape,
    comment = '', null_padding = true, nullstr = chr(1), parallel = false,
    hive_partitioning = false {})"""


@dataclass(frozen=True)
class CsvRequest:
    """How to read a CSV file. The header names the ``sensitive`` columns, and often the ``label``.

    If ``features`` are given, any other column stays text unless its numbers lose nothing.
    """

    options: Csv = field(default_factory=Csv)
    label: str | None = None
    sensitive: tuple[str, ...] = ()
    features: tuple[str, ...] | None = None
    #: Where features are inferred, the columns that may be none.
    spare: int | None = None

    @classmethod
    def of(
        cls, data: Data, features: tuple[str, ...] | None = None, *, infers: bool = False
    ) -> "CsvRequest":
        spare = spare_columns(data) if infers else None
        recorded = [name for name in data.sensitive if name not in (data.probabilities or ())]
        named = (*recorded, *probability_columns(data), *filter(None, (data.decision, data.score)))
        spare = None if data.is_log else spare
        return cls(data.csv or Csv(), data.label, named, features, spare)

    def passes_through(self, name: str) -> bool:
        return self.features is not None and fold(name) not in map(fold, self.features)


def spare_columns(data: Data) -> int:
    """How many of a table's columns the config says are no features."""
    named = data.label, data.sample_weight, data.exposure, *probability_columns(data)
    return len(data.ignore or ()) + sum(name is not None for name in named)


def notation(options: Csv) -> Notation:
    blanks = Notation.with_blanks(options.missing).blanks
    return Notation(blanks, options.decimal, options.thousands, is_csv=True)


def convert(filesystem: Any, targets: Mapping[str, Path], request: CsvRequest) -> None:
    """Write each CSV file to its Parquet target, all with the same type for a column."""
    options, kinds = request.options, Counter[str]()
    spellings: dict[str, str] = {}
    for file, target in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        if request.spare is not None:
            _check_width(filesystem, file, options, request.spare)
        cells = _cells(filesystem, file, target.with_suffix(".utf8"), options)
        batches = _rows(cells, file, request)
        first = next(batches)
        # A later file's header may differ from the first's in letter case.
        names = [spellings.get(fold(name), name) for name in first.schema.names]
        spellings = {**{fold(name): name for name in names}, **spellings}
        schema = first.rename_columns(names).schema
        with pq.ParquetWriter(target.with_suffix(".text"), schema) as writer:
            for batch in itertools.chain([first], batches):
                writer.write_batch(batch.rename_columns(names))
                for name, column in zip(names, batch.columns, strict=True):
                    if _KINDS[kinds[name]] != pa.string():
                        kind = _kind(column, options)
                        if request.passes_through(name) and not _is_lossless(column, kind, options):
                            kind = _KINDS.index(pa.string())
                        kinds[name] = max(kinds[name], kind)
        target.with_suffix(".utf8").unlink()
    for target in targets.values():
        with pq.ParquetFile(target.with_suffix(".text")) as text:
            schema = pa.schema([(name, _KINDS[kinds[name]]) for name in text.schema_arrow.names])
            with pq.ParquetWriter(target, schema) as writer:
                for batch in text.iter_batches(BATCH_ROWS):
                    pairs = zip(batch.columns, schema.types, strict=True)
                    typed = [_typed(column, kind, options) for column, kind in pairs]
                    writer.write_batch(pa.record_batch(typed, schema=schema))
        target.with_suffix(".text").unlink()


def _check_width(filesystem: Any, file: str, options: Csv, spare: int) -> None:
    """Refuse too many columns before the slow work on each of them."""
    with (
        suppress(UnicodeError, LookupError, *DAMAGE),
        io.TextIOWrapper(open_unpacked(filesystem, file), options.encoding) as text,
    ):
        marks = [options.delimiter] if options.delimiter else ",;\t|"
        for _ in range(10):
            line = re.sub(r'"[^"]*"', "", text.readline(1 << 22))
            if (width := max(map(line.count, marks)) + 1) > 1:  # Else it is a title, or blank.
                check_feature_count(width - spare)
                return


def _cells(filesystem: Any, file: str, scratch: Path, options: Csv) -> Iterator[pa.RecordBatch]:
    """Every row that is not blank, as text."""
    import duckdb

    try:
        source = io.TextIOWrapper(open_unpacked(filesystem, file), options.encoding)
        with source, scratch.open("w", encoding="utf-8") as utf8:
            utf8.write(first := source.readline(1 << 22))
            shutil.copyfileobj(source, utf8)
        delimiter = options.delimiter or _space_if_named(first, options)
        given = {"delim": delimiter} if delimiter else {}
        query = _READ.format("".join(f", {key} = ${key}" for key in given))
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            result = database.sql(
                query, params={"path": str(scratch), "escape": options.escape or '"', **given}
            )
            for batch in cast(Any, result).to_arrow_reader(BATCH_ROWS):
                yield batch.filter(_filled(batch.columns) > 0)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            "bad_file",
            f"Cannot read {file} as {options.encoding} text: {error}. If it is CSV, set "
            "data.csv.encoding (--encoding), such as cp1252 or utf-16. If it is of another kind, "
            "give it that kind's extension.",
        ) from error
    except DAMAGE as error:
        if is_disk_full(error):
            raise
        raise InputError("bad_file", f"Cannot read {file}: {error}") from error
    except duckdb.Error as error:
        cause = " ".join(str(error).replace(str(scratch), file).splitlines()[:3])
        raise InputError(
            "bad_file",
            f"Cannot read {file} as CSV. Check its quotes, or set data.csv.delimiter "
            f"(--delimiter). {_ESCAPES} {cause[:400]}",
        ) from error


def _space_if_named(line: str, options: Csv) -> str | None:
    """Spaces part the cells only if they give as many as the config has names for."""
    is_spaced = not {*",;|\t"} & {*line} and len(line.split(" ")) == len(options.columns or ()) > 1
    return " " if is_spaced else None


def _filled(cells: list[pa.Array]) -> Ints:
    """How many cells of each row hold text."""
    holds = [
        pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(column), ""), False) for column in cells
    ]
    return np.asarray(np.sum(holds, axis=0))


def _rows(
    batches: Iterator[pa.RecordBatch], file: str, request: CsvRequest
) -> Iterator[pa.RecordBatch]:
    """The rows below the header, under its names. There is always a first batch."""
    top = next((batch for batch in batches if len(batch)), None)
    if top is None:
        raise InputError("no_rows", f"{file} has no rows.")
    # A title fills far fewer cells than the table below it.
    filled = _filled(top.slice(0, 100).columns)
    start = int(np.argmax(filled > np.median(filled) / 2))
    # A row of codes or of units may stand above the one that has the config's names.
    wanted = {fold(name) for name in (*request.sensitive, request.label) if name}
    candidates = [_texts(top, row) for row in range(start, min(start + 5, len(top)))]
    hits = [len(wanted & {*map(fold, cells)}) for cells in candidates]
    if request.options.columns is None and max(hits) >= max(len(wanted) - 1, 1):
        start += hits.index(max(hits))
    first = _texts(top, start)
    given = _given_names(first, request.options, request.label, file)
    below = top.slice(start + (given is None))
    names, seen = _unique(given or first, below.columns), 0
    for batch in itertools.chain([below], batches):
        lacks = batch.column(len(first) - 1).is_null().to_numpy(zero_copy_only=False)
        if (ragged := lacks | (_filled(batch.columns[len(names) :]) > 0)).any():
            row = int(ragged.argmax())
            cells = _texts(batch, row)
            hint = f" {_ESCAPES}" if any("\\" in cell for cell in cells) else ""
            raise InputError(
                "bad_file",
                f"{file}, row {seen + row + 1:,} has {len(cells)} cells, and the table has "
                f"{len(names)} columns. Correct or remove it: {str(cells)[:200]}{hint}",
            )
        seen += len(batch)
        yield pa.record_batch(batch.columns[: len(names)], names=names)


def _texts(batch: pa.RecordBatch, row: int) -> list[str]:
    return [column[row].as_py().strip() for column in batch.columns if column[row].is_valid]


def _given_names(first: list[str], options: Csv, label: str | None, file: str) -> list[str] | None:
    """The config's names for the columns, unless the ``first`` row is a header."""
    if len(first) == 1 and options.delimiter is None and {*" ,;|\t"} & {*first[0]}:
        raise InputError(
            "bad_file",
            f"{file} reads as one column, starting {first[0][:60]!r}. Set data.csv.delimiter "
            f"(--delimiter), such as ' ' for spaces. {_ESCAPES}",
        )
    names = list(options.columns or ())
    if not names or 2 * len({*map(fold, names)} & {*map(fold, first)}) > len(first):
        return None
    if len(names) == len(first) + 1:
        names = [name for name in names if name != label]
    if len(names) != len(first):
        raise InputError(
            "bad_file",
            f"{file} has {len(first)} columns, and data.csv.columns (--columns) names "
            f"{len(options.columns or ())}.",
        )
    return names


def _unique(names: list[str], columns: list[pa.Array]) -> list[str]:
    """A column without a name gets its number, and one with a repeated name .1, .2 and so on.

    Where the repeats hold different cells, none keeps the name, so none is used by mistake.
    """
    firsts = dict(zip(reversed(names), reversed(columns[: len(names)]), strict=True))
    unclear = {n for n, column in zip(names, columns, strict=False) if n and column != firsts[n]}
    unique: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        base = name or f"column{number}"
        choices = (f"{base}.{n}" if n else base for n in itertools.count(int(name in unclear)))
        unique[next(choice for choice in choices if choice not in unique)] = None
    return list(unique)


def _as_numbers(column: pa.Array, options: Csv) -> pa.Array:
    """The text with decimal points, and with null for a missing value."""
    column = pc.utf8_trim_whitespace(column)
    if (mark := options.thousands) is not None:
        grouped = pc.match_substring_regex(column, grouped_number(mark))
        column = pc.if_else(grouped, pc.replace_substring(column, mark, ""), column)
    blank = pc.is_in(pc.utf8_lower(column), pa.array(notation(options).blanks))
    if options.decimal == ",":
        # A point would be a thousands separator, so it must not pass for a decimal one.
        column = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
    return pc.if_else(blank, None, column)


def _kind(column: pa.Array, options: Csv) -> int:
    """The index in _KINDS of the narrowest type that holds every cell."""
    text = _as_numbers(column.unique(), options).drop_null()

    def count(pattern: str) -> int:
        return int(pc.match_substring_regex(text, pattern).true_count)

    if count(NUMBER) < len(text) or count(_CODE):
        return 2
    return int(count(_WHOLE) < len(text))


def _is_lossless(column: pa.Array, kind: int, options: Csv) -> bool:
    """Whether each cell is empty, or is how its number would be written again."""
    text = column.unique().drop_null()
    text = text.filter(pc.not_equal(text, ""))
    again = _typed(text, _KINDS[kind], options).cast(pa.string())
    same = pc.equal(pc.replace_substring_regex(text, r"\.0$", ""), again)
    return bool(same.true_count == len(text))


def _typed(column: pa.Array, kind: pa.DataType, options: Csv) -> pa.Array:
    if kind == pa.string():
        return pc.if_else(pc.equal(column, ""), None, column)
    return pc.utf8_ltrim(_as_numbers(column, options), "+").cast(kind)
