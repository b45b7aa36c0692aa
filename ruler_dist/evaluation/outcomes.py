"""Counting real rows by group for an audit: who is misjudged, and whose decision changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.backends.idis import find_idis
from ruler_dist.core.arrays import Ints, Mask
from ruler_dist.domain.axes import Axis
from ruler_dist.domain.rows import Rows
from ruler_dist.evaluation.audit_record import Group, Outcomes
from ruler_dist.evaluation.groups import group_names, group_of
from ruler_dist.networks.mlp import State

_MOST_GROUPS, _SCORE_BINS = 30, 20
_SHARED, _PER_MODEL = 7, 5 + _SCORE_BINS


@dataclass(frozen=True)
class CountOutcomes:
    """Counts a task's rows under each of some weights. ``fair`` ones have no IDI there."""

    states: tuple[State, ...]
    fair: tuple[bool, ...]
    focus: int

    def __call__(self, replica: Predictor, task: Iterable[Rows]) -> list[Ints]:
        """For each attribute, (groups, the counts of ``Group`` and then of each model)."""
        axes = {place: replica.domain.axes[place] for place in replica.variants.sensitive}
        width = _SHARED + _PER_MODEL * len(self.states)
        tables = [np.zeros((len(group_names(axis)), width), np.int64) for axis in axes.values()]
        for rows in task:
            marks = list(self._marks(replica, rows))
            for (place, axis), table in zip(axes.items(), tables, strict=True):
                groups = group_of(axis, rows.features[:, place])
                table += np.transpose([np.bincount(groups[m], minlength=len(table)) for m in marks])
        return tables

    def _marks(self, replica: Predictor, rows: Rows) -> Iterator[Mask]:
        task, judged = replica.task, []
        for state, is_fair in zip(self.states, self.fair, strict=True):
            replica.load(state)
            scores = task.scores(replica.logits(rows.features))[:, self.focus]
            judged.append((*find_idis(replica, rows.features, proven=is_fair), scores))
        labelled = rows.labelled & (not task.is_regression)
        deserving, (first, was_idi, _), last = (
            labelled & (rows.labels == self.focus),
            judged[0],
            judged[-1][0],
        )
        changed = task.differ(first, last[None])
        gain = task.outcomes(last, self.focus) - task.outcomes(first, self.focus)
        yield from (np.ones_like(labelled), labelled, deserving, changed)
        yield from (changed & (gain > 0), changed & (gain < 0), changed & ~was_idi[-1])
        for own, found, scores in judged:
            selected, wrong = own == self.focus, labelled & (own != rows.labels)
            yield from (selected, wrong, wrong & deserving, wrong & selected, found[-1])
            bins = np.minimum(np.floor(scores * _SCORE_BINS), _SCORE_BINS - 1)
            is_shown = replica.has_scores and not task.is_regression
            yield from ((bins == each) & is_shown for each in range(_SCORE_BINS))


def groups(axis: Axis, table: Ints) -> tuple[Group, ...]:
    """Those that have rows. Where they are many, the smallest are merged."""
    named = [(name, row) for name, row in zip(group_names(axis), table, strict=True) if row[0]]
    if len(named) > _MOST_GROUPS:
        named.sort(key=lambda each: -each[1][0])
        rest = [row for _, row in named[_MOST_GROUPS - 1 :]]
        named[_MOST_GROUPS - 1 :] = [(f"{len(rest):,} smaller groups", np.sum(rest, axis=0))]

    def group(name: str, counts: Any) -> Group:
        models = counts[_SHARED:].reshape(-1, _PER_MODEL).tolist()
        outcomes = tuple(Outcomes(*cast(Any, [*each[:5], tuple(each[5:])])) for each in models)
        shared: list[Any] = [*counts[: _SHARED - 1].tolist(), outcomes, int(counts[_SHARED - 1])]
        return Group(name, *shared)

    return tuple(group(*each) for each in named)
