"""Counting real rows by group for an audit: who is misjudged, and whose decision changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ruler_dist.core.arrays import Ints, Mask
from ruler_dist.domain.axes import Axis
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.groups import groups_of
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.row_counts import counted_rows, pieces
from ruler_dist.results.audit import Group, Outcomes
from ruler_dist.results.wording import counted
from ruler_dist.stats.slice_disclosure import Disclosed
from ruler_dist.stats.tally import tally

# More would not fit on a page, so the smallest are merged.
_MOST_GROUPS = 30
# The bars of a histogram of scores.
_SCORE_BINS = 20
# The columns of a table: those of ``Group``, and then those of each model's ``Outcomes``.
_SHARED = 7
_PER_MODEL = 5 + _SCORE_BINS


@dataclass(frozen=True)
class CountOutcomes:
    """Counts a task's rows under each of some weights. ``fair`` ones have no IDI there."""

    states: tuple[State, ...]
    fair: tuple[bool, ...]
    positive_class: int
    disclosed: Disclosed

    def __call__(self, replica: Predictor, task: Iterable[Rows]) -> list[Ints]:
        """For each attribute, (groups, the counts of ``Group`` and then of each model).

        The last group is the rows whose attribute is not known.
        """
        variants = replica.variants
        sizes = [len(band_names(replica.domain.axes[index])) + 1 for index in variants.sensitive]
        width = _SHARED + _PER_MODEL * len(self.states)
        tables = [np.zeros((size, width), np.int64) for size in sizes]
        for rows in pieces(counted_rows(task, variants, self.disclosed), replica.classes):
            indicators = list(self._indicators(replica, rows))
            for index, table in zip(variants.sensitive, tables, strict=True):
                groups = groups_of(variants, index, rows)
                table += tally(groups, len(table), indicators).astype(np.int64)
        return tables

    def _indicators(self, replica: Predictor, rows: Rows) -> Iterator[Mask]:
        task, judged = replica.task, []
        for state, is_fair in zip(self.states, self.fair, strict=True):
            replica.load(state)
            scores = task.scores(replica.logits(rows.features))[:, self.positive_class]
            judged.append((*find_idis(replica, rows.features, proven=is_fair), scores))
        labelled = rows.labelled & (not task.is_regression)
        deserving, (first, was_idi, _), last = (
            labelled & (rows.labels == self.positive_class),
            judged[0],
            judged[-1][0],
        )
        changed = task.differ(first, last[None])
        gain = task.outcomes(last, self.positive_class) - task.outcomes(first, self.positive_class)
        yield from (np.ones_like(labelled), labelled, deserving, changed)
        yield from (changed & (gain > 0), changed & (gain < 0), changed & ~was_idi[-1])
        for own, found, scores in judged:
            selected, wrong = own == self.positive_class, labelled & (own != rows.labels)
            yield from (selected, wrong, wrong & deserving, wrong & selected, found[-1])
            bins = np.minimum(np.floor(scores * _SCORE_BINS), _SCORE_BINS - 1)
            is_shown = replica.has_scores and not task.is_regression
            yield from ((bins == each) & is_shown for each in range(_SCORE_BINS))


def groups(axis: Axis, table: Ints, sizes: Ints, are_shown: Mask) -> tuple[Group, ...]:
    """Those that have rows. Where they are many, the smallest are merged.

    A group that is hidden has only its number of rows, from ``sizes``.
    """
    names, indices = band_names(axis), np.flatnonzero(sizes[:-1])
    found = {n: group(names[n], table[n]) for n in indices if are_shown[n]}
    hidden = {n: Group(names[n], int(sizes[n])) for n in indices if not are_shown[n]}
    if len(indices) <= _MOST_GROUPS:
        return tuple((found | hidden)[n] for n in indices)
    largest = sorted(found, key=lambda n: -sizes[n])
    room = _MOST_GROUPS - bool(hidden)
    merged = [found[n] for n in largest[:room]]
    if len(rest := largest[room - 1 :]) > 1:
        merged[-1] = group(f"{len(rest):,} smaller groups", table[rest].sum(axis=0))
    if hidden:
        rows = sum(each.rows for each in hidden.values())
        merged.append(Group(counted(len(hidden), "hidden group"), rows))
    return tuple(merged)


def group(name: str, counts: Ints) -> Group:
    rows, labelled, deserving, changed, towards, away, needless = counts[:_SHARED].tolist()
    outcomes = tuple(
        Outcomes(selected, wrong, missed, mistaken, idis, tuple(scores))
        for selected, wrong, missed, mistaken, idis, *scores in (
            counts[_SHARED:].reshape(-1, _PER_MODEL).tolist()
        )
    )
    return Group(name, rows, labelled, deserving, changed, towards, away, outcomes, needless)
