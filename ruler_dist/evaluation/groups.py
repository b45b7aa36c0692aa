"""Counting real rows by group: who is selected, who is misjudged, and whose decision changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.backends.idis import find_idis
from ruler_dist.config.schema import spell
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.randomness import Stream, row_digest
from ruler_dist.domain.axes import ABSENT, Axis
from ruler_dist.domain.fills import MISSING
from ruler_dist.domain.rows import UNLABELLED, Rows
from ruler_dist.evaluation.audit_record import Group, Outcomes
from ruler_dist.models.mlp import State

_MOST_VALUES, _BANDS, _MOST_GROUPS = 12, 6, 30
_SHARED, _PER_MODEL = len(Group.__struct_fields__) - 2, len(Outcomes.__struct_fields__)


@dataclass(frozen=True)
class GroupCount:
    """Counts the rows of a task. A ``share`` of them is kept as a sample."""

    states: tuple[State, ...]
    focus: int
    share: float

    def __call__(self, replica: Predictor, task: Iterable[Rows]) -> tuple[list[Ints], Floats]:
        """For each attribute, (groups, the counts of ``Group`` and of each model); the sample."""
        axes = {place: replica.domain.axes[place] for place in replica.variants.sensitive}
        width = _SHARED + _PER_MODEL * len(self.states)
        tables = [np.zeros((len(_starts(axis)), width), np.int64) for axis in axes.values()]
        sample = [np.empty((0, len(replica.domain.axes)), replica.domain.dtype)]
        for rows in task:
            marks = list(self._marks(replica, rows))
            for (place, axis), table in zip(axes.items(), tables, strict=True):
                groups = group_of(axis, rows.features[:, place])
                table += np.transpose([np.bincount(groups[m], minlength=len(table)) for m in marks])
            lots = Stream(row_digest(rows.features, rows.labels)).uniform(0, len(rows))
            sample.append(rows.features[lots < self.share])
        return tables, np.concatenate(sample)

    def _marks(self, replica: Predictor, rows: Rows) -> Iterator[Ints]:
        judged = []
        for state in self.states:
            replica.load(state)
            judged.append(find_idis(replica, rows.features))
        labelled, deserving = rows.labels != UNLABELLED, rows.labels == self.focus
        first, last = judged[0][0], judged[-1][0]
        changed = first != last
        yield from (np.ones_like(labelled), labelled, deserving, changed)
        yield from (changed & (last == self.focus), changed & (first == self.focus))
        for own, found in judged:
            selected, wrong = own == self.focus, labelled & (own != rows.labels)
            yield from (selected, wrong, wrong & deserving, wrong & selected, found[-1])


def group_of(axis: Axis, values: Floats) -> Ints:
    """A value outside the range joins the nearest group."""
    return np.maximum(
        np.searchsorted(_starts(axis).astype(values.dtype), values, side="right") - 1, 0
    )


def groups(axis: Axis, table: Ints) -> tuple[Group, ...]:
    """Those that have rows. Where they are many, the smallest are merged."""
    named = [(name, row) for name, row in zip(_names(axis), table, strict=True) if row[0]]
    if len(named) > _MOST_GROUPS:
        named.sort(key=lambda each: -each[1][0])
        rest = [row for _, row in named[_MOST_GROUPS - 1 :]]
        named[_MOST_GROUPS - 1 :] = [(f"{len(rest):,} smaller groups", np.sum(rest, axis=0))]

    def group(name: str, counts: Ints) -> Group:
        outcomes = tuple(
            Outcomes(*each) for each in counts[_SHARED:].reshape(-1, _PER_MODEL).tolist()
        )
        return Group(name, *counts[:_SHARED].tolist(), outcomes=outcomes)  # type: ignore[misc]

    return tuple(group(*each) for each in named)


def _starts(axis: Axis) -> Floats:
    is_short = axis.categories is not None or (axis.grid_is_complete and axis.size <= _MOST_VALUES)
    numbers = axis.size - axis.may_be_absent
    starts = np.arange(0, numbers, 1 if is_short else -(-numbers // _BANDS))
    return axis.at(np.append(starts, [numbers] * axis.may_be_absent))


def _names(axis: Axis) -> list[str]:
    if axis.feature.values is not None:
        return [spell(value) for value in axis.feature.values]
    starts, names = [start for start in _starts(axis).tolist() if start != ABSENT], []
    digits = ".15g" if axis.needs_double else ".7g"
    for start, stop in zip(starts, [*starts[1:], None], strict=True):
        end = axis.high if stop is None else stop - axis.whole
        joint = "to" if axis.whole or stop is None else "to under"
        names.append(f"{start:{digits}}" + f" {joint} {end:{digits}}" * (start < end))
    return names + [MISSING] * axis.may_be_absent
