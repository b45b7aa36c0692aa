"""``augment``: how ADF, EIDIG and NeuronFair repair. IDIs are found once, and voted on."""

import functools
import math
from collections.abc import Iterator
from typing import cast

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.schema import Repair, StrategyName
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import refuse
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.ascent import Budget
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.idis import Pairs
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.spec import default_samples
from ruler_dist.models.base import Model
from ruler_dist.proxies.references import TRAINING_ROWS
from ruler_dist.repairs.methods.schedules import CosineSchedule
from ruler_dist.repairs.methods.voters import vote
from ruler_dist.repairs.training.blocks import SearchedBlock
from ruler_dist.repairs.training.method import RepairRows, Situation, Start, room_for
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.search.collector import Collector
from ruler_dist.search.strategies import STRATEGIES
from ruler_dist.search.strategies.base import SearchSpec
from ruler_dist.search.strategies.real_rows import ListRealRows

# The search stops once it has so many IDIs to choose from.
_IDIS = 50_000
# A nearly fair model has few, so the search also stops after so many batches.
_MOST_SEARCHES = 256
# The networks that vote on an IDI's label. An odd number leaves two classes no tie.
_VOTERS = 5
# A search finds its IDIs close together, so none may supply more than this.
_IDIS_PER_SEARCH = 5000


class Augment(CosineSchedule):
    instance_size, aims, reads_weights = 1, ("domain",), False

    @classmethod
    def accept(cls, given: Repair, situation: Situation) -> Repair:
        if situation.is_regression:
            refuse("augment labels its IDIs by a vote on their class. Use --method neutral.")
        return replace(super().accept(given, situation), strategy=given.strategy or "adf")

    def check(self, model: Model, spec: ModelSpec, sample: Rows) -> None:
        super().check(model, spec, sample)
        self._strategy = STRATEGIES.get(cast(StrategyName, self.settings.strategy))
        if self._strategy is not None and self._strategy.follows_gradient:
            spec.check_gradient()

    def prepare(
        self, model: Model, spec: ModelSpec, state: State, data: RepairRows, pool: WorkerPool
    ) -> Start:
        idis = self._find(spec, state, data.training, pool)
        few = data.training.sample(TRAINING_ROWS, self.stream)
        voting = pool.cluster.share(functools.partial(vote, few, idis))
        voters = (self.stream.child("voter", number) for number in range(_VOTERS))
        votes = np.eye(spec.classes, dtype=np.int8)[
            list(pool.map(Evaluator.perform, voting, voters))
        ]
        self._idis = Rows(idis, votes.sum(axis=0).argmax(axis=1))
        return super().prepare(model, spec, state, data, pool)

    def search(self, replica: Predictor, originals: Rows, stream: Stream) -> SearchedBlock:
        """The originals that head a batch each bring one of the IDIs, at random."""
        room = room_for(self.settings, 1) * bool(len(self._idis))
        found = np.arange(len(originals)) % (self.settings.batch_rows - room) < room
        picks = (stream.uniform(0, int(found.sum())) * len(self._idis)).astype(np.int64)
        return SearchedBlock(self.labelled(originals), found, self.labelled(self._idis[picks]))

    def remarks(self, *, is_corrected: bool) -> Iterator[str]:
        yield (
            f"The network was retrained with IDIs from the {self.settings.strategy} search, which "
            f"{_VOTERS} networks without the sensitive attributes labelled by a vote."
        )

    def _find(self, spec: ModelSpec, state: State, sample: Rows, pool: WorkerPool) -> Floats:
        variants, stream = spec.variants, self.stream.child("search")
        if self._strategy is None:
            results = pool.map(Evaluator.perform, ListRealRows(state), [[sample]])
        else:
            seeds = self._strategy.seeds(sample, variants.domain, stream)
            budget = Budget(self.settings.search_steps, self.settings.epsilon)
            search = SearchSpec(
                self._strategy, state, seeds, budget, stream, _IDIS_PER_SEARCH, math.inf
            )
            most = range(_MOST_SEARCHES)
            results = pool.map(Evaluator.perform, pool.cluster.share(search), most)
        collector = Collector(variants, _IDIS, math.inf, default_samples(variants))
        return Pairs.join(list(collector.gather(results, Progress()))).rows
