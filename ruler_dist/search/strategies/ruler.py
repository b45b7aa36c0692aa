"""``ruler``: Algorithm 1 from data rows. Every point that it visits is checked."""

import numpy as np

from ruler_dist.arrays import Ints
from ruler_dist.data.domain import Domain
from ruler_dist.data.rows import UNLABELLED, Rows
from ruler_dist.randomness import Stream
from ruler_dist.search.ascent import Visit, ascend
from ruler_dist.search.strategies.base import Hunt

_RESTARTS = 32


def shuffled(rows: Rows, domain: Domain, stream: Stream) -> Ints:
    return stream.shuffled(len(rows), 0, len(rows))


def search(hunt: Hunt) -> None:
    """A lane restarts from the last IDI that it visited or, without one, from where it ended.

    A restart takes the model's own answer as its label, so it heads for the boundary again. It
    first moves by a random unit, or it would cross between the same two points for ever.
    """
    seeds, lanes = hunt.seeds(), np.arange(hunt.lanes)
    points, labels = seeds.features, seeds.labels
    movable = np.flatnonzero(hunt.free) if hunt.free.any() else hunt.replica.variants.sensitive
    for _ in range(_RESTARTS):
        trail = [Visit(lanes, points, own := hunt.replica.predict(points))]
        starts = Rows(points, np.where(labels == UNLABELLED, own, labels))
        ends, _ = ascend(hunt.replica, starts, hunt.budget, trail)
        visited = Visit._make(map(np.concatenate, zip(*trail, strict=True)))
        latest = np.full(hunt.lanes, -1)
        idis = np.flatnonzero(hunt.check(visited.points, visited.answers).differ)
        np.maximum.at(latest, visited.originals[idis], idis)
        origins = np.where(latest[:, None] < 0, ends, visited.points.take(latest, axis=0))
        features, up = (
            hunt.random.choice(movable, hunt.lanes),
            hunt.random.integers(2, size=hunt.lanes),
        )
        points, labels = hunt.step(origins, features, up), np.full(hunt.lanes, UNLABELLED)
