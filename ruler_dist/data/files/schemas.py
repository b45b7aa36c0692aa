"""Arrow types on the way in: one schema for all of a table's files, which Arrow can compute on."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ruler_dist.config.schema import Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.spelling import fold


def common_schema(schemas: Iterable[pa.Schema], source: str) -> pa.Schema:
    """A column may be empty, whole or a dictionary in one file, and show its type in another."""
    kinds: dict[str, list[pa.DataType]] = {}
    first, *others = schemas
    repeated = {name for name, count in Counter(first.names).items() if count > 1}
    for schema in (first, *others):
        for field in schema:
            if (kind := computable(field.type)) not in kinds.setdefault(field.name, []):
                kinds[field.name].append(kind)
    # A name that the first file repeats stays repeated, so that using it is refused.
    fields = [field.with_type(computable(field.type)) for field in first]
    known = set(first.names)
    fields += [pa.field(name, kinds[name][0]) for name in kinds if name not in known]
    return pa.schema(
        [
            field
            if len(kinds[field.name]) == 1 or field.name in repeated
            else _widest(field.name, kinds[field.name], source)
            for field in fields
        ],
        first.metadata,
    )


def index_columns(schemas: Sequence[pa.Schema], *, is_csv: bool) -> list[str]:
    """The columns in which pandas saved a frame's index, in any of a table's files."""
    found = []
    for schema in schemas:
        noted = (schema.pandas_metadata or {}).get("index_columns", [])
        found += [n for n in schema.names if n in noted or n.startswith("__index_level_")]
        # In a CSV file the index comes first and has no name, so it is called by its number.
        if is_csv and schema.names[0] == "column1" and "column2" not in schema.names:
            found += schema.names[:1] if pa.types.is_integer(schema.types[0]) else []
    return list(dict.fromkeys(found))


def without_index_note(schema: pa.Schema) -> pa.Schema:
    """A schema whose columns all stay columns when they are turned into a frame."""
    if (noted := schema.pandas_metadata) is None:
        return schema
    note = json.dumps(noted | {"index_columns": []})
    return schema.with_metadata(schema.metadata | {b"pandas": note.encode()})


def computable(kind: pa.DataType) -> pa.DataType:
    """Arrow's kernels take no views, in which polars holds its text."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, computable(kind.value_type), kind.ordered)
    if pa.types.is_string_view(kind):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(kind) else kind


def from_frame(frame: Any) -> pa.Table:
    """A pandas frame, with text for its names and for values such as the bands of ``cut``."""
    import pandas as pd

    frame = frame.rename(columns=str)
    for index, kind in enumerate(frame.dtypes):
        if isinstance(kind, np.dtype):
            continue
        column = frame.iloc[:, index]
        if isinstance(kind, pd.IntervalDtype | pd.PeriodDtype):
            column = column.astype("category")
        elif isinstance(kind, pd.SparseDtype):
            frame.isetitem(index, column.sparse.to_dense())
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = column.cat.categories.tolist()
            if len({*map(type, values)}) > 1 or not all(isinstance(v, Value) for v in values):
                frame.isetitem(index, column.cat.rename_categories([*map(str, values)]))
    return pa.Table.from_pandas(frame, preserve_index=False)


def is_numbered(index: Any) -> bool:
    """Whether a pandas index is 0, 1, 2 and so on, and so says nothing."""
    import pandas as pd

    return bool(index.equals(pd.RangeIndex(len(index))))


def with_index_levels(table: Any, wanted: Collection[str]) -> tuple[Any, list[str]]:
    """A pandas frame with those ``wanted`` columns that are only in its index, and their names."""
    if not hasattr(table, "iloc") or not hasattr(table, "columns"):
        return table, []
    lacking = {*map(fold, wanted)} - {fold(str(name)) for name in table.columns}
    levels = [n for n in table.index.names if isinstance(n, str) and fold(n) in lacking]
    if not levels:
        return table, []
    return table.assign(**{name: table.index.get_level_values(name) for name in levels}), levels


def as_frame(table: object) -> Any:
    """A NumPy matrix as a frame whose columns are numbered. Any other table is left as it is."""
    if not isinstance(table, np.ndarray):
        return table
    import pandas as pd

    return pd.DataFrame(table).infer_objects()


def _widest(name: str, kinds: list[pa.DataType], source: str) -> pa.Field:
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    try:
        schemas = [pa.schema([(name, kind)]) for kind in plain]
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        # Numbers beside text, as a folder's name may spell a key that the files hold too.
        if any(map(pa.types.is_nested, plain)):
            raise InputError(
                "bad_column",
                f"{source}: column {name!r} is {kinds[0]} in one file and {kinds[1]} in another.",
            ) from None
        kind = pa.string()
    is_dictionary = all(map(pa.types.is_dictionary, kinds))
    return pa.field(name, pa.dictionary(pa.int32(), kind) if is_dictionary else kind)
