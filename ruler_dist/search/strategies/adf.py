"""``adf``: gradients lead a row to the boundary, then a walk explores around it."""

import warnings

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import log_probabilities
from ruler_dist.engines.base import Differentiable, require
from ruler_dist.engines.idis import Pairs
from ruler_dist.search.strategies.base import SearchContext
from ruler_dist.search.strategies.walk import ROWS_PER_WALKER, pick, walk

# The clusters from which seeds are taken in turn, as in the ADF paper.
_CLUSTERS = 4
# The most steps of its global phase, as in the paper.
_GLOBAL_STEPS = 10


def from_clusters(rows: Rows, domain: Domain, stream: Stream) -> Ints:
    """A row from each k-means cluster in turn."""
    from scipy.cluster.vq import kmeans2

    order = stream.shuffled(len(rows), 0, len(rows))
    scaled = rows.features[order] / (domain.step * domain.sizes)
    with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
        _, clusters = kmeans2(scaled, scaled[:_CLUSTERS], minit="matrix")
    turns = np.cumsum(clusters[:, None] == np.arange(_CLUSTERS), axis=0)
    return order[np.argsort(turns[np.arange(len(rows)), clusters], kind="stable")]


class Adf:
    momentum = 0.0
    steps_per_renewal = 1

    def __init__(self, context: SearchContext) -> None:
        self.context, self.replica = context, require(context.replica, Differentiable)

    @classmethod
    def search(cls, context: SearchContext) -> None:
        search = cls(context)
        finds = search.global_phase(context.seeds().features)
        walk(
            context,
            finds.take(np.arange(len(finds.rows))[: context.batch_rows // ROWS_PER_WALKER]),
            search.local_step,
        )

    def gradients(self, pairs: Pairs) -> Floats:
        """For the rows and for their counterparts, the way to the boundary: (2, rows, features)."""
        return np.stack(
            [
                self.replica.loss_gradient(pairs.rows, pairs.predictions)[1],
                self.replica.loss_gradient(pairs.others, pairs.other_predictions)[1],
            ]
        )

    def global_phase(self, points: Floats) -> Pairs:
        """Step the features on which a row and its most different variant agree, until an IDI."""
        context, finds = self.context, []
        unit = (context.domain.step * (context.free & context.domain.is_number)).astype(
            points.dtype
        )
        drift = np.zeros((2, *points.shape), np.float32)
        for _ in range(_GLOBAL_STEPS):
            pairs = context.check(points)
            finds.append(pairs.take(np.flatnonzero(pairs.differ)))
            if not len(going := np.flatnonzero(~pairs.differ)):
                break
            pairs = self.most_different(pairs.take(going))
            drift = self.momentum * drift[:, going] + self.gradients(pairs)
            own, other = np.sign(drift)
            points = context.domain.snap(pairs.rows + own * (own == other) * unit)
        return Pairs.join(finds)

    def most_different(self, pairs: Pairs) -> Pairs:
        """Rows that are no IDIs, each with the variant whose probabilities lie furthest off."""
        replica, variants = self.replica, self.replica.variants
        own = np.exp(log_probabilities(replica.logits(pairs.rows)))
        varied = np.exp(log_probabilities(replica.variant_logits(pairs.rows, variants.full_table)))
        furthest = np.square(varied - own).sum(axis=2).argmax(axis=0)
        return pairs._replace(others=variants.apply(pairs.rows, variants.full_table[furthest]))

    def local_step(self, number: int, here: Pairs) -> Pairs:
        context, size = self.context, len(here.rows)
        if number % self.steps_per_renewal == 0:
            self._totals = self._weights(here).cumsum(axis=1)
        features, up = pick(context, self._totals, size), context.random.integers(2, size=size)
        return context.check(context.step(here.rows, features, up))

    def _weights(self, pairs: Pairs) -> Doubles:
        """Favour the features that matter least. One with no gradient counts as average."""
        domain = self.context.domain
        saliency = np.abs(self.gradients(pairs)).sum(axis=0) * domain.step
        usual = saliency.mean(axis=1, keepdims=True)
        return np.asarray(self.context.free / (np.where(saliency > 0, saliency, usual) + 1e-30))
