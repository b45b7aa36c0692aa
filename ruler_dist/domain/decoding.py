"""From rows back to the user's own values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.spelling import spell
from ruler_dist.domain.axes import ABSENT, Axis, Domain
from ruler_dist.domain.fills import MISSING


def table_of(domain: Domain, rows: Floats) -> pa.Table:
    """Rows as the user's table holds them."""
    columns = zip(domain.axes, np.ascontiguousarray(rows.T), strict=True)
    return pa.table({n: a for each in columns for n, a in columns_of(*each).items()})


def columns_of(axis: Axis, numbers: Floats) -> dict[str, pa.Array]:
    """A feature as the user's table holds it: in one column, or one-hot in several."""
    names = axis.feature.columns
    if names is None:
        return {axis.name: values_of(axis, numbers)}
    hot = (pa.array((numbers == index).astype(np.int64)) for index in axis.stored_indices)
    return dict(zip(names, hot, strict=True))


def values_of(axis: Axis, numbers: Floats) -> pa.Array:
    if axis.feature.values is not None:
        values = [None if value == MISSING else value for value in axis.feature.values]
        if len({type(value) for value in values if value is not None}) > 1:
            values = [None if value is None else spell(value) for value in values]
        return pa.array(values).take(numbers.astype(np.int64))
    absent = numbers == ABSENT
    if axis.whole and (numbers == np.floor(numbers)).all() and max(-axis.low, axis.high) < 2**63:
        return pa.array(np.where(absent, 0, numbers).astype(np.int64), mask=absent)
    if numbers.dtype == np.float64:
        return pa.array(numbers, mask=absent)
    # By way of its shortest text, the float32 nearest to 0.1 becomes the double nearest to it.
    distinct = pa.array(numbers).dictionary_encode()
    return distinct.dictionary.cast(pa.string()).cast(pa.float64()).take(distinct.indices)


def predictions_of(classes: Sequence[Value], predictions: NDArray[Any]) -> pa.Array:
    """As labels or, in a regression, which has no classes, as numbers."""
    return pa.array(classes).take(predictions) if classes else pa.array(predictions, pa.float64())
