"""The input columns of a network that hold some attributes, with rows to follow them on."""

from collections.abc import Sequence

import numpy as np

from ruler_dist.core.arrays import Floats
from ruler_dist.domain.encoding import NOT_HOT
from ruler_dist.engines.networks.entries import Columns
from ruler_dist.engines.spec import ModelSpec

_MOST_VALUES = 10_000


def columns_for(
    spec: ModelSpec, attributes: Sequence[int], typical: Floats, *, links: bool
) -> Columns:
    """The columns of some attributes and, with ``links``, of the linked values that follow them.

    The first row is the ``typical`` one. The last have each other value of a linked category.
    """
    domain, encoding = spec.variants.domain, spec.encoding
    cycles = {index: domain.axes[index].filled_in.grid()[:_MOST_VALUES] for index in attributes}
    followers = [each for each in spec.variants.links if links and each.attribute in attributes]
    cycles |= {link.feature: np.unique(link.effects).astype(np.float64) for link in followers}
    rows = np.tile(typical.astype(domain.dtype), (1 + max(map(len, cycles.values())), 1))
    marked, sizes = np.isin(encoding.source, attributes), np.zeros(encoding.width, np.int64)
    for index, values in cycles.items():
        rows[1:, index], axis = np.resize(values, len(rows) - 1), domain.axes[index].filled_in
        is_whole = index not in attributes or (axis.grid_is_complete and axis.size <= _MOST_VALUES)
        sizes[encoding.source == index] = len(values) * is_whole
    cycle, linked = len(rows), np.zeros_like(marked)
    for link in followers:
        own = encoding.source == link.feature
        marked |= own & np.isin(encoding.hot, [NOT_HOT, *link.effects])
        linked |= own & (encoding.hot == NOT_HOT)
        rows[0, link.feature] = link.effects[0]
    for link in (
        each
        for each in followers
        if (encoding.hot[encoding.source == each.feature] != NOT_HOT).all()
    ):
        others = np.setdiff1d(domain.axes[link.feature].filled_in.grid(), link.effects)
        rows = np.concatenate([rows, np.tile(rows[0], (len(others), 1))])
        rows[len(rows) - len(others) :, link.feature] = others
    return Columns(encoding.encode(rows), marked, sizes, linked, cycle)
