"""The Python side of ``ranges``: whether it suits a network, and the arrays that it needs."""

from collections.abc import Callable

import numpy as np

from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.domain.encoding import NOT_HOT, Encoding
from ruler_dist.domain.task import not_finite
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.fused import ranges
from ruler_dist.engines.fused.bounds import Prover
from ruler_dist.engines.fused.network import PackedMLP
from ruler_dist.engines.fused.tiles import TILE, aligned

_FEWEST_LEVELS = 12
_PASSES_PER_BOUND = 4
# A block's shared sums should stay in the cache, and at worst each of its variants is an item.
_MOST_ROWS = 1024
_MOST_ITEMS = 1 << 20

EncodeTable = Callable[[Floats], Floats]
"""From a table to the model's varying columns: (settings, columns), with NaN for a row's own."""


def ranges_of(
    variants: Variants, net: PackedMLP, encoding: Encoding, encode_table: EncodeTable
) -> ranges.Ranges | None:
    """Along the attribute with the most values of those that the model takes as one number.

    None if it has too few for bounds to pay.
    """
    sources = encoding.source[np.isin(encoding.source, variants.varying)].tolist()
    numbers = set(encoding.source[encoding.hot == NOT_HOT].tolist())
    numbers -= {link.attribute for link in variants.links}
    if not (candidates := [index for index in variants.sensitive if index in numbers]):
        return None
    number = max(candidates, key=lambda index: variants.domain.axes[index].size)
    column = sources.index(number)
    levels = np.unique(encode_table(variants.table([number]))[:, column])
    # Each item multiplies all the varying columns, where a table's setting picks one of a category.
    upper_weights = len(net.parameters) - net.offsets[1]
    is_wide = 8 * len(sources) * net.widths[1] > len(levels) * (upper_weights + 8 * net.widths[1])
    if len(levels) < _FEWEST_LEVELS or is_wide or not np.isfinite(levels).all():
        return None

    others, unchanged = [each for each in variants.sensitive if each != number], variants.table([])
    parts = [(unchanged, 0, False)]
    for index, attribute in enumerate(variants.sensitive):
        table = unchanged if attribute == number else variants.table([attribute])
        parts.append((table, index, attribute == number))
    joint = sum(len(table) for table, _, _ in parts)
    if others:
        parts.append((variants.table(others), len(variants.sensitive), True))
    tables, sets, ranged = zip(*parts, strict=True)
    lengths = [len(table) for table in tables]
    settings = np.ascontiguousarray(encode_table(np.concatenate(tables)))
    return ranges.Ranges(
        column, levels, settings, np.repeat(sets, lengths), np.repeat(ranged, lengths), joint
    )


class RangedSearch:
    """Runs the kernel, a block of rows at a time."""

    def __init__(self, net: PackedMLP, encoding: Encoding, plan: ranges.Ranges, cut: float) -> None:
        self._net, self._encoding, self._plan = net, encoding, plan
        self._prover = Prover.of(net, plan.levels[:1], plan.levels[-1:], cut, 0.0)
        units, varying = int(net.widths[1]), plan.settings.shape[1]
        per_row = int(np.where(plan.ranged, len(plan.levels), 1).sum())
        #: The forward passes that a fair row costs, if no bound fails.
        self.passes = int(np.where(plan.ranged, _PASSES_PER_BOUND, 1).sum())
        self._rows = max(1, min(_MOST_ROWS, _MOST_ITEMS // per_row))
        # Only the pages that are used take up memory.
        points, pending, halves = np.empty((3, self._rows * per_row, 4), np.int32)
        self._scratch = ranges.Scratch(
            shared=aligned((self._rows + TILE) * (units + varying)),
            seeds=aligned(units * TILE),
            varied=aligned(varying * TILE),
            radii=aligned(TILE),
            varying_error=aligned(units),
            indices=np.zeros(TILE, np.uint64),
            answers=np.zeros(TILE, np.int64),
            points=points,
            pending=pending,
            halves=halves,
        )

    def find_idis(self, rows: Floats, movable: Mask) -> tuple[Ints, Mask]:
        """``movable`` says which of the varying columns a setting may change in each row."""
        own = np.empty(len(rows), np.int64)
        found = np.zeros((len(rows), self._plan.sets.max() + 1), np.bool_)
        fixed = self._net, self._encoding, self._plan, self._scratch, self._prover
        for start in range(0, len(rows), self._rows):
            block = slice(start, start + self._rows)
            if not ranges.find_idis(*fixed, rows[block], movable[block], own[block], found[block]):
                raise not_finite()
        return own, found.T
