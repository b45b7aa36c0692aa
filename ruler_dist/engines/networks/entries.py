"""Some input columns of a model, and the parameters at which they enter it."""

from typing import Literal, NamedTuple

from ruler_dist.core.arrays import Floats, Ints, Mask


class Entry(NamedTuple):
    """Where the columns meet a parameter: at the ``mask`` of the weight under ``key``.

    A ``linear`` layer may have a ``bias``, and was given these ``inputs``. An ``embedding``'s mask
    has whole rows. A ``factor`` multiplies the columns.
    """

    kind: Literal["linear", "embedding", "factor"]
    key: str
    mask: Mask
    bias: str | None = None
    inputs: Floats | None = None


class Columns(NamedTuple):
    """The input columns to follow, as ``marked``, and ``inputs`` to follow them on.

    Rows 1 to ``cycle`` take each column through all of its ``sizes`` values, where that is
    not 0. A ``linked`` column tells other values of its feature too, and so cannot be zeroed.
    """

    inputs: Floats
    marked: Mask
    sizes: Ints
    linked: Mask
    cycle: int
