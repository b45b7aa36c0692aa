"""``ruler``: Algorithm 1 from data rows. Every point that it visits is checked."""

import numpy as np

from ruler_dist.arrays import Ints
from ruler_dist.data.domain import Domain
from ruler_dist.data.rows import UNLABELLED, Rows
from ruler_dist.randomness import Stream
from ruler_dist.search.ascent import ascend
from ruler_dist.search.strategies.base import Hunt

_RESTARTS = 32


def shuffled(rows: Rows, domain: Domain, stream: Stream) -> Ints:
    return stream.shuffled(len(rows), 0, len(rows))


def search(hunt: Hunt) -> None:
    """Each search but the first starts a random unit away from where the last one ended.

    It takes the model's own answer as its label, so it heads back for the boundary. Without the
    random unit, it would cross between the same two points for ever.
    """
    seeds = hunt.seeds()
    points, own = seeds.features, hunt.check(seeds.features).answers
    labels = np.where(seeds.labels == UNLABELLED, own, seeds.labels)
    movable = np.flatnonzero(hunt.free) if hunt.free.any() else hunt.replica.variants.sensitive
    for _ in range(_RESTARTS):
        ends, _ = ascend(hunt.replica, Rows(points, labels), hunt.budget, visit=hunt.check)
        features, up = (
            hunt.random.choice(movable, len(ends)),
            hunt.random.integers(2, size=len(ends)),
        )
        restarts = hunt.check(hunt.step(ends, features, up))
        points, labels = restarts.rows, restarts.answers
