"""``sg``: symbolic generation (Aggarwal and others, arXiv 1809.03260). It needs no gradient.

A decision tree is fitted to the model's answers around a seed. Each test on the seed's path is
negated in turn, and the point nearest to the seed that meets the new tests is checked. Only that
path is grown, since no other part of the tree is read.
"""

import numpy as np

from ruler_dist.core.arrays import Floats, Mask
from ruler_dist.core.randomness import Stream
from ruler_dist.search.strategies.base import SearchContext

# The rounds of explaining and negating for each batch of seeds.
_ROUNDS = 16
# The depth of the tree that explains a seed, and so the conditions on its path.
_DEPTH = 5
# The rows near a seed to which that tree is fitted.
_NEIGHBOURS = 96
# A batch has a seed for so many of its rows, since each seed yields many.
_ROWS_PER_SEED = 16
# The chance that a neighbour has another value than its seed, for each feature.
_REDRAWN = 0.4


def search(context: SearchContext) -> None:
    """New points are the next seeds: IDIs first, which is the local phase, and then any others."""
    count = context.batch_rows // _ROWS_PER_SEED
    seeds = context.check(context.seeds(count).features).rows
    for _ in range(_ROUNDS):
        points = negated_paths(seeds, *_neighbourhoods(context, seeds))
        if not len(points):
            return
        pairs = context.check(points)
        seeds = pairs.rows[np.argsort(context.random.random(len(points)) - pairs.differ)[:count]]


def _neighbourhoods(context: SearchContext, seeds: Floats) -> tuple[Floats, Mask]:
    """Points of shape (seeds, neighbours, features), and which get another answer than the seed."""
    replica, shape = context.replica, (len(seeds), _NEIGHBOURS, seeds.shape[1])
    stream = Stream(int(context.random.integers(2**63)))
    drawn = context.domain.draw(stream, 0, len(seeds) * _NEIGHBOURS).reshape(shape)
    points = np.where(context.random.random(shape) < _REDRAWN, drawn, seeds[:, None])
    answers = replica.predict(points.reshape(-1, shape[2]))
    own = replica.predict(seeds).repeat(_NEIGHBOURS)
    return points, replica.task.differ(own, answers[None]).reshape(shape[:2])


def negated_paths(seeds: Floats, points: Floats, differs: Mask) -> Floats:
    """For each test on each seed's path, the seed with that feature just across the test."""
    order = points.argsort(axis=1)
    values, own = np.take_along_axis(points, order, axis=1), np.arange(len(seeds))
    sorted_differs, inside, found = differs[own[:, None, None], order], np.ones_like(differs), []
    for _ in range(_DEPTH):
        counted = inside[own[:, None, None], order]
        rows, marked = (
            each.cumsum(axis=1, dtype=np.float32) for each in (counted, counted & sorted_differs)
        )
        # The fall in Gini impurity, but for a factor, of a cut after each of the sorted values.
        total, share = rows[:, -1:], marked[:, -1:] / np.maximum(rows[:, -1:], 1)
        gains = np.square(marked - share * rows) / np.maximum(rows * (total - rows), 1)
        gains = gains[:, :-1] * (values[:, :-1] < values[:, 1:])
        best = gains.reshape(len(seeds), -1).argmax(axis=1)
        cut, feature = np.unravel_index(best, gains.shape[1:])
        below, above = values[own, cut, feature], values[own, cut + 1, feature]
        is_below, moved = seeds[own, feature] <= below, seeds.copy()
        moved[own, feature] = np.where(is_below, above, below)
        found.append(moved[gains[own, cut, feature] > 1e-9])
        inside &= (points[own, :, feature] <= below[:, None]) == is_below[:, None]
    return np.concatenate(found)
