"""The splits above a node, and which ways they leave open."""

import math
from collections.abc import Mapping, Sequence

from ruler_dist.engines.trees.forest import Split

#: By column, the splits above a node, and whether the way to it went left at each.
Path = Mapping[int, tuple[tuple[Split, bool], ...]]


def open_ways(split: Split, above: Sequence[tuple[Split, bool]]) -> set[bool]:
    """The ways that a value may still take at a split: True for left."""
    alike = [
        (each, went_left)
        for each, went_left in above
        if (each.members is None, each.zero_is_missing)
        == (split.members is None, split.zero_is_missing)
    ]
    if not alike:
        return {True, False}
    if split.members is None:
        low = max((each.bound for each, went_left in alike if not went_left), default=-math.inf)
        high = min((each.bound for each, went_left in alike if went_left), default=math.inf)
        may_go = {True: low < min(high, split.bound), False: max(low, split.bound) < high}
    else:
        inside = [each.members or frozenset() for each, went_left in alike if went_left]
        outside = [each.members or frozenset() for each, went_left in alike if not went_left]
        if inside:
            codes = frozenset.intersection(*inside).difference(*outside)
            may_go = {True: bool(codes & split.members), False: bool(codes - split.members)}
        else:
            may_go = {True: bool(split.members.difference(*outside)), False: True}
    if all(each.missing_left == went_left for each, went_left in alike):
        may_go[split.missing_left] = True
    return {way for way, is_open in may_go.items() if is_open}
