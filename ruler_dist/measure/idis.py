"""Definition 1: a row is an IDI if one of its variants gets another answer."""

import numpy as np

from ruler_dist.arrays import Floats, Ints, Mask
from ruler_dist.models.replica import Replica

# Variants scored in one call to an engine.
_PER_CALL = 1 << 17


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
