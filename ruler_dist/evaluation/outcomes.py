"""Counting real rows by group for an audit: who is misjudged, and whose decision changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.backends.idis import find_idis
from ruler_dist.core.arrays import Ints, Mask
from ruler_dist.domain.axes import Axis
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.rows import Rows
from ruler_dist.evaluation.audit_record import Group, Outcomes
from ruler_dist.evaluation.disclosure import Disclosure
from ruler_dist.evaluation.groups import groups_of
from ruler_dist.evaluation.row_counts import disclosed, pieces
from ruler_dist.evaluation.wording import counted
from ruler_dist.networks.mlp import State

_MOST_GROUPS, _SCORE_BINS = 30, 20
_SHARED, _PER_MODEL = 7, 5 + _SCORE_BINS


@dataclass(frozen=True)
class CountOutcomes:
    """Counts a task's rows under each of some weights. ``fair`` ones have no IDI there."""

    states: tuple[State, ...]
    fair: tuple[bool, ...]
    focus: int
    disclosure: Disclosure

    def __call__(self, replica: Predictor, task: Iterable[Rows]) -> list[Ints]:
        """For each attribute, (groups, the counts of ``Group`` and then of each model).

        The last group is the rows whose attribute is not known.
        """
        variants = replica.variants
        sizes = [len(band_names(replica.domain.axes[place])) + 1 for place in variants.sensitive]
        width = _SHARED + _PER_MODEL * len(self.states)
        tables = [np.zeros((size, width), np.int64) for size in sizes]
        for rows in pieces(disclosed(task, variants, self.disclosure), replica.classes):
            marks = list(self._marks(replica, rows))
            for place, table in zip(variants.sensitive, tables, strict=True):
                groups = groups_of(variants, place, rows) % len(table)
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


def groups(axis: Axis, table: Ints, sizes: Ints, are_shown: Mask) -> tuple[Group, ...]:
    """Those that have rows. Where they are many, the smallest are merged.

    A group that is hidden has only its number of rows, from ``sizes``.
    """
    names, places = band_names(axis), np.flatnonzero(sizes[:-1])
    found = {n: group(names[n], table[n]) for n in places if are_shown[n]}
    hidden = {n: Group(names[n], int(sizes[n])) for n in places if not are_shown[n]}
    if len(places) <= _MOST_GROUPS:
        return tuple((found | hidden)[n] for n in places)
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
