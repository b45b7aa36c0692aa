"""``blind``: the baseline. The sensitive inputs are held still, and the model is retrained."""

from ruler_dist.core.errors import refuse
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.base import Model, prove
from ruler_dist.repairs.methods.schedules import CosineSchedule
from ruler_dist.repairs.training.method import RepairRows, Start
from ruler_dist.runtime.pool import WorkerPool


class Blind(CosineSchedule):
    def check(self, model: Model, spec: ModelSpec, sample: Rows) -> None:
        super().check(model, spec, sample)
        if not model.cut_off(spec, model.state, sample.features, links=False).whole:
            refuse(
                "blind needs a model whose sensitive inputs first meet a Linear layer or an "
                "Embedding, where they can be cut off. Use neutral or ruler-plus."
            )

    def prepare(
        self, model: Model, spec: ModelSpec, state: State, data: RepairRows, pool: WorkerPool
    ) -> Start:
        """The saved model is blind, with no wrapper around it."""
        cut = model.cut_off(spec, state, data.training.features, links=False)
        return Start(
            cut.state, self.optimiser(state, cut.frozen), prove(model, spec, cut.state)[-1]
        )
