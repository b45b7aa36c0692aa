"""Definition 1: a row is an IDI if one of its variants gets another answer."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ruler_dist.arrays import Floats, Ints, Mask
from ruler_dist.compiling import kernel
from ruler_dist.models.replica import Replica

# Variants scored in one call to an engine.
_PER_CALL = 1 << 17


class Pairs(NamedTuple):
    """``rows`` with their ``answers``, and for each a counterpart: a variant with another answer.

    A row that is no IDI is its own counterpart.
    """

    rows: Floats
    answers: Ints
    others: Floats
    other_answers: Ints

    @property
    def differ(self) -> Mask:
        return np.asarray(self.answers != self.other_answers)

    def take(self, which: Ints) -> "Pairs":
        return Pairs._make(each.take(which, axis=0) for each in self)

    def reset(self, which: Ints, to: "Pairs") -> None:
        for own, theirs in zip(self, to, strict=True):
            np.asarray(own)[which] = np.asarray(theirs)[which]

    @classmethod
    def join(cls, parts: list["Pairs"]) -> "Pairs":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


def rows_for(most: int) -> int:
    """A whole number of the fused engine's tiles."""
    return max(64, most - most % 64)


def judge(replica: Replica, rows: Floats) -> tuple[Ints, Mask]:
    """Each row's own answer, and whether it is an IDI: (attribute sets, rows)."""
    own = replica.engine.proven_answers(rows)
    found = np.zeros((len(replica.variants.attribute_sets), len(rows)), np.bool_)
    doubtful, size = np.flatnonzero(own < 0), rows_for(_PER_CALL // replica.variants.combinations)
    for which in (doubtful[at : at + size] for at in range(0, len(doubtful), size)):
        chunk = rows.take(which, axis=0)
        own[which] = answers = replica.predict(chunk)
        found[:, which] = find_idis(replica, chunk, answers)
    return own, found


def find_idis(replica: Replica, rows: Floats, own: Ints) -> Mask:
    """By trying every variant: (attribute sets, rows)."""
    variants = replica.variants

    def differs(rows: Floats, own: Ints, table: Floats) -> Mask:
        answers = replica.variant_answers(rows, table)
        return np.asarray((answers != own.astype(answers.dtype)).any(axis=0))

    found = np.zeros((len(variants.attribute_sets), len(rows)), np.bool_)
    found[-1] = differs(rows, own, variants.full_table)
    # The variants of one attribute are among those of all, except for a row that is off the grid
    # or at odds with a link. So most rows need no second look.
    suspects = np.flatnonzero(found[-1] | ~variants.in_full_table(rows))
    rows, own = rows.take(suspects, axis=0), own[suspects]
    for place, table in enumerate(variants.single_tables):
        found[place, suspects] = differs(rows, own, table)
    found[-1] = found.any(axis=0)
    return found


def pair_up(replica: Replica, rows: Floats, own: Ints | None = None) -> Pairs:
    """Where one attribute is enough to change the answer, the counterpart differs in that alone."""
    variants, own = replica.variants, replica.predict(rows) if own is None else own
    pairs = Pairs(rows.copy(), own, rows.copy(), own.copy())
    doubtful = np.flatnonzero(replica.engine.proven_answers(rows) < 0)
    for table in (*variants.single_tables, variants.full_table):
        size = rows_for(_PER_CALL // len(table))
        for which in (doubtful[at : at + size] for at in range(0, len(doubtful), size)):
            answers = replica.variant_answers(rows.take(which, axis=0), table)
            _take_first(
                answers,
                table,
                variants.movable(rows[which]),
                which,
                np.array(variants.varying),
                pairs,
            )
        doubtful = doubtful[pairs.other_answers[doubtful] == own[doubtful]]
    return pairs


@kernel
def _take_first(
    answers: NDArray[np.integer],
    table: Floats,
    movable: Mask,
    which: Ints,
    varying: Ints,
    pairs: Pairs,
) -> None:
    for place, row in enumerate(which):
        for variant in range(len(table)):
            if answers[variant, place] != pairs.answers[row]:
                pairs.other_answers[row] = answers[variant, place]
                for slot, feature in enumerate(varying):
                    if movable[place, slot] and not np.isnan(table[variant, slot]):
                        pairs.others[row, feature] = table[variant, slot]
                break
