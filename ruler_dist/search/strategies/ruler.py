"""``ruler``: Algorithm 1 from data rows. Every point that it visits is checked."""

import numpy as np

from ruler_dist.core.arrays import Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import UNLABELLED, Rows
from ruler_dist.engines.ascent import Visit, ascend
from ruler_dist.engines.base import Differentiable, require
from ruler_dist.search.strategies.base import SearchContext

# The batches of seeds in one call of the search.
_RESTARTS = 32


def shuffled(rows: Rows, domain: Domain, stream: Stream) -> Ints:
    return stream.shuffled(len(rows), 0, len(rows))


def search(context: SearchContext) -> None:
    """A row restarts from the last IDI that it visited or, without one, from where it ended.

    A restart takes the model's own answer as its label, so it heads for the boundary again. It
    first moves by a random unit, or it would cross between the same two points for ever.
    """
    seeds, indices = context.seeds(), np.arange(context.batch_rows)
    points, labels = seeds.features, seeds.labels
    movable = (
        np.flatnonzero(context.free) if context.free.any() else context.replica.variants.sensitive
    )
    for _ in range(_RESTARTS):
        trail = [Visit(indices, points, own := context.replica.predict(points))]
        starts = Rows(points, np.where(labels == UNLABELLED, own, labels))
        ends, _ = ascend(require(context.replica, Differentiable), starts, context.budget, trail)
        visited = Visit._make(map(np.concatenate, zip(*trail, strict=True)))
        latest = np.full(context.batch_rows, -1)
        idis = np.flatnonzero(context.check(visited.points, visited.predictions).differ)
        np.maximum.at(latest, visited.originals[idis], idis)
        origins = np.where(latest[:, None] < 0, ends, visited.points.take(latest, axis=0))
        features = context.random.choice(movable, context.batch_rows)
        up = context.random.integers(2, size=context.batch_rows)
        points = context.step(origins, features, up)
        labels = np.full(context.batch_rows, UNLABELLED)
