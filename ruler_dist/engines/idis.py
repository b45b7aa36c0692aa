"""Definition 1: a row is an IDI if one of its variants gets another answer."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Array, Floats, Ints, Mask, namespace, take
from ruler_dist.core.compiling import kernel
from ruler_dist.engines.base import Predictor

# A call has at least a tile of rows. Past this many logits, its table is cut too.
_MOST_LOGITS = 1 << 21


class Pairs(NamedTuple):
    """``rows`` with their ``answers``, and for each a counterpart: a variant with another answer.

    A row that is no IDI is its own counterpart.
    """

    rows: Floats
    predictions: Ints
    others: Floats
    other_predictions: Ints

    @property
    def differ(self) -> Mask:
        return np.asarray(self.predictions != self.other_predictions)

    def take(self, which: Ints) -> "Pairs":
        return Pairs._make(each.take(which, axis=0) for each in self)

    def reset(self, which: Ints, to: "Pairs") -> None:
        for own, theirs in zip(self, to, strict=True):
            np.asarray(own)[which] = np.asarray(theirs)[which]

    @classmethod
    def join(cls, parts: list["Pairs"]) -> "Pairs":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


def rows_for(most: int) -> int:
    """A whole number of the fused backend's tiles."""
    return max(64, most - most % 64)


def call_shape(replica: Predictor, settings: int) -> tuple[int, int]:
    """The rows, and the settings of so long a table, whose logits one call may hold."""
    variants = replica.variants_per_call // max(1, replica.classes // 2)
    rows = rows_for(variants // settings)
    return rows, max(1, max(variants, _MOST_LOGITS // replica.classes) // rows)


def find_idis(
    replica: Predictor, rows: Array, *, proven: bool = False, drawn: bool = False
) -> tuple[Ints, Mask]:
    """Each row's own prediction, and whether it is an IDI: (attribute sets, rows).

    No variant is tried for a model that is ``proven`` to have none. Rows that were ``drawn`` lie
    on the grid, which lets each variant be tried just once.
    """
    if not proven and (judged := replica.own_idis(rows)) is not None:
        return judged
    own, found = replica.run(_find_idis, rows, proven=proven, drawn=drawn)
    return own, found


def _find_idis(
    replica: Predictor, rows: Array, *, proven: bool, drawn: bool
) -> tuple[Array, Array]:
    variants, differ, xp = replica.variants, replica.task.differ, namespace(rows)
    found = xp.zeros((len(variants.attribute_sets), len(rows)), dtype=bool, device=rows.device)
    if proven:
        return replica.predict(rows), found
    own = replica.proven_predictions(rows)
    undecided = replica.select(xp.arange(len(rows), device=rows.device), lambda _: own < 0)
    # Each attribute alone comes first. It shows most IDIs, which then need no other variant.
    tables, joint = variants.single_tables or [variants.full_table], variants.full_table
    ask, first = replica.variant_predictions, variants.with_itself(np.concatenate(tables))
    # A regression's span needs all the variants side by side.
    if drawn and variants.shifts is not None and not replica.task.is_regression:
        (tables, joint), ask = variants.shifts, replica.shifted_predictions
        first = np.concatenate([*tables, 0 * tables[0][:1]])
    cuts = list(itertools.pairwise(itertools.accumulate(map(len, tables), initial=0)))
    for which, tried in _tried(replica, ask, rows, undecided, first):
        own[which] = xp.asarray(tried[-1], dtype=own.dtype)
        for index, (start, stop) in enumerate(cuts):
            found[index, which] = differ(tried[-1], tried[start:stop])
    if variants.single_tables:
        found[-1] = found.any(0)
        undecided = replica.select(undecided, lambda which: ~found[-1, which])
        for which, tried in _tried(replica, ask, rows, undecided, joint):
            found[-1, which] |= differ(xp.asarray(own[which], dtype=tried.dtype), tried)
    return own, found


def pair_up(replica: Predictor, rows: Floats, own: Ints | None = None) -> Pairs:
    """Where one attribute is enough to change the answer, the counterpart differs in that alone."""
    variants, own = replica.variants, replica.predict(rows) if own is None else own
    pairs = Pairs(rows.copy(), own, rows.copy(), own.copy())
    undecided = np.flatnonzero(replica.proven_predictions(rows) < 0)
    movable, varying = variants.movable(rows), np.array(variants.varying)
    for table in filter(len, (variants.singles, variants.full_table)):
        for which, predictions in _tried(
            replica, replica.variant_predictions, rows, undecided, table
        ):
            is_counterpart = replica.task.counterparts(
                own[which].astype(predictions.dtype), predictions
            )
            _take_first(
                predictions,
                is_counterpart,
                table,
                movable,
                which,
                varying,
                len(variants.sensitive),
                pairs,
            )
        undecided = undecided[pairs.other_predictions[undecided] == own[undecided]]
    return pairs


def _tried(
    replica: Predictor,
    ask: Callable[[Array, Floats], Array],
    rows: Array,
    indices: Array,
    table: Floats,
) -> Iterator[tuple[Array, Array]]:
    """Some of the indices at a time, with their rows' answers under each setting."""
    size, settings = call_shape(replica, len(table))
    for which in (indices[at : at + size] for at in range(0, len(indices), size)):
        some = take(rows, which)
        answers = [ask(some, table[at : at + settings]) for at in range(0, len(table), settings)]
        yield which, answers[0] if len(answers) == 1 else namespace(rows).concatenate(answers)


@kernel
def _take_first(
    predictions: NDArray[Any],
    is_counterpart: Mask,
    table: Floats,
    movable: Mask,
    which: Ints,
    varying: Ints,
    sensitive: int,
    pairs: Pairs,
) -> None:
    """The first variant that is marked. One that moves only a linked value comes last."""
    for index, row in enumerate(which):
        chosen = -1
        for variant in range(len(table)):
            if is_counterpart[variant, index]:
                chosen, apart = variant, False
                for attribute_index in range(sensitive):
                    value = table[variant, attribute_index]
                    apart |= (
                        not np.isnan(value) and value != pairs.rows[row, varying[attribute_index]]
                    )
                if apart:
                    break
        if chosen >= 0:
            pairs.other_predictions[row] = predictions[chosen, index]
            for attribute_index, feature in enumerate(varying):
                if movable[row, attribute_index] and not np.isnan(table[chosen, attribute_index]):
                    pairs.others[row, feature] = table[chosen, attribute_index]
