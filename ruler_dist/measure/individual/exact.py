"""Counting the whole domain. Each point goes through the model once.

A *base* is a combination of the features that do not vary. All the variants of a point share its
base, so once a base has been tried under every setting, the rest is looking up answers.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.compiling import kernel
from ruler_dist.core.errors import InputError
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.idis import rows_for
from ruler_dist.measure.individual.counts import Counts, count_predictions

_PER_CALL = 1 << 16
_PER_TASK = 1 << 22
_MOST_SETTINGS = 1_000_000


def check_countable(variants: Variants, limit: int) -> None:
    axes = variants.domain.axes
    size = math.prod(axis.size for axis in axes)
    digits = str(size)  # It may be too large for a float.
    shown = f"{size:,}" if len(digits) < 16 else f"about {digits[0]}.{digits[1]}e{len(digits) - 1}"
    instead = "Sample it instead, with --samples or --precision."
    if coarse := [axis.name for axis in axes if not axis.tries_every_value]:
        raise InputError(
            "not_discrete",
            f"--exact needs a discrete domain, but {coarse[0]!r} is real or has a step above 1, "
            f"so the grid of {shown} points leaves values out. {instead}",
        )
    if size > limit or _settings(variants) > _MOST_SETTINGS:
        raise InputError(
            "too_large",
            f"The domain has {shown} points. --exact counts up to estimate.exact_limit = "
            f"{limit:,}, with up to {_MOST_SETTINGS:,} sensitive and linked settings. {instead}",
        )


def slab_starts(variants: Variants) -> range:
    settings = _settings(variants)
    bases = math.prod(axis.size for axis in variants.domain.axes) // settings
    return range(0, bases, rows_for(_PER_TASK // settings))


def slabs(variants: Variants, done: int) -> Iterator["Slab"]:
    starts = slab_starts(variants)
    return (Slab(start, min(start + starts.step, starts.stop)) for start in starts[done:])


@dataclass(frozen=True)
class Slab:
    """The points of bases ``start`` to ``stop``."""

    start: int
    stop: int

    def __call__(self, replica: Predictor) -> Counts:
        block, total = _block(replica.variants), Counts.zero(replica)
        starts = range(self.start, self.stop, rows_for(_PER_CALL // len(block.settings)))
        for start in starts:
            bases = _count_up(block.corner, block.sizes, start, min(starts.step, self.stop - start))
            bases = replica.domain.at(bases) if _counts_indices(replica.domain) else bases
            predictions = replica.variant_predictions(bases, block.settings)
            found = []
            for members, group_of in block.groups:
                seen = predictions[members]
                extremes = np.stack([seen.min(axis=1), seen.max(axis=1)])
                found.append(replica.task.differ(predictions, extremes[:, group_of]))
            found[-1] = functools.reduce(np.logical_or, found)
            idis = np.array([np.count_nonzero(each) for each in found])
            total += count_predictions(replica.task, replica.classes, predictions, idis)
        return total


@dataclass(frozen=True)
class _Block:
    """The points of a base, as ``settings``. The bases count up from a ``corner`` in ``sizes``:
    as values or, where those are not evenly spaced float32, as indices on the grid.

    For each attribute set, points that differ in it alone form a group and have the same variants.
    ``groups`` gives those variants, (groups, variants), and each point's group.
    """

    corner: Floats
    sizes: Ints
    settings: Floats
    groups: list[tuple[Ints, Ints]]


@functools.lru_cache(maxsize=1)
def _block(variants: Variants) -> _Block:
    domain, varying = variants.domain, variants.varying
    sizes = domain.sizes.astype(np.int64)
    grids = [domain.axes[each].grid().astype(domain.dtype) for each in varying]
    shape = tuple(sizes[varying].tolist())
    indices = np.indices(shape).reshape(len(shape), -1)
    settings = np.column_stack([*map(np.take, grids, indices)]).astype(domain.dtype)
    groups, points = [], np.zeros((len(settings), len(sizes)), domain.dtype)
    points[:, varying] = settings
    for attributes in variants.attribute_sets:
        others = np.where(np.isin(varying, attributes)[:, None], 0, indices)
        heads, group_of = np.unique(np.ravel_multi_index(others, shape), return_inverse=True)
        varied = variants.apply(points[heads], variants.table(attributes)[:, None])
        found = map(np.searchsorted, grids, varied.T[varying])
        groups.append((np.asarray(np.ravel_multi_index(tuple(found), shape)), group_of))
    # A setting moves a linked feature only from one of its link's values.
    corner = domain.low.copy()
    for link in variants.links:
        corner[link.feature] = link.effects[0]
    corner = (
        domain.indices(corner[None])[0] if _counts_indices(domain) else corner.astype(np.float32)
    )
    sizes[varying] = 1
    return _Block(corner, sizes, settings, groups)


def _counts_indices(domain: Domain) -> bool:
    return domain.is_double or bool(domain.listed)


def _settings(variants: Variants) -> int:
    return math.prod(variants.domain.axes[index].size for index in variants.varying)


@kernel
def _count_up(corner: Floats, sizes: Ints, start: int, count: int) -> Floats:
    """Points ``start`` onwards of a grid, as an odometer shows them."""
    rows, digits = np.empty((count, len(sizes)), corner.dtype), np.empty(len(sizes), np.int64)
    for index in range(len(sizes)):
        start, digits[index] = divmod(start, sizes[index])
    for row in range(count):
        carry = 1
        for index in range(len(sizes)):
            rows[row, index] = corner[index] + digits[index]
            digits[index] += carry
            carry = int(digits[index] == sizes[index])
            if carry:
                digits[index] = 0
    return rows
