"""IDIs and their counterparts as a table, in the user's own values."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from ruler_dist.config.schema import ROW, Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.data.files.schemas import from_frame
from ruler_dist.data.frames.building import Frames
from ruler_dist.domain.decoding import columns_of, predictions_of
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.idis import Pairs


class PairTable:
    def __init__(
        self, variants: Variants, classes: tuple[Value, ...], frames: Frames | None = None
    ) -> None:
        """With a model's ``frames``, the table has the types of the user's columns."""
        self._frames, self._dtype = frames, variants.domain.dtype
        self._axes, self._varying = variants.domain.axes, variants.varying
        self._classes = classes
        name, uses = Counter(self.schema.names).most_common(1)[0]
        if uses > 1:
            raise InputError(
                "bad_column", f"The table needs the name {name!r}. Rename that feature."
            )

    @cached_property
    def schema(self) -> pa.Schema:
        rows, predictions = np.empty((0, len(self._axes)), self._dtype), np.empty(0, np.int64)
        empty = self._columns(Pairs(rows, predictions, rows, predictions))
        return pa.schema([(name, column.type) for name, column in empty])

    def batch(self, pairs: Pairs) -> pa.RecordBatch:
        columns = dict(self._columns(pairs))
        for field in self.schema:
            if columns[field.name].type != field.type:
                raise InputError(
                    "out_of_range",
                    f'Column {field.name!r} has a value that is not whole. Declare type = "real".',
                )
        return pa.record_batch(list(columns.values()), schema=self.schema)

    def _feature(self, index: int, numbers: Floats) -> dict[str, pa.Array]:
        if self._axes[index].is_estimated:
            return {}
        if self._frames is None:
            return columns_of(self._axes[index], numbers)
        # With no rows, or none but missing ones, only a further row shows the column's type.
        padded = np.append(numbers, self._axes[index].at(np.zeros(1)))
        tables = (
            from_frame(each.to_frame(name)) for name, each in self._frames.series(index, padded)
        )
        return {each.column_names[0]: each.column(0).combine_chunks()[:-1] for each in tables}

    def _columns(self, pairs: Pairs) -> Iterator[tuple[str, pa.Array]]:
        for index, numbers in enumerate(np.ascontiguousarray(pairs.rows.T)):
            if self._axes[index].name != ROW:
                yield from self._feature(index, numbers).items()
        yield "prediction", predictions_of(self._classes, pairs.predictions)
        for index in self._varying:
            columns = self._feature(index, np.ascontiguousarray(pairs.others[:, index]))
            yield from ((f"other_{name}", column) for name, column in columns.items())
        yield "other_prediction", predictions_of(self._classes, pairs.other_predictions)
