"""``blind``: the yardstick. The sensitive inputs are held still, and the model is retrained."""

from ruler_dist.core.errors import refuse
from ruler_dist.domain.rows import Rows
from ruler_dist.models.base import Model, prove
from ruler_dist.models.cutting import cut_off
from ruler_dist.networks.mlp import State
from ruler_dist.networks.spec import ModelSpec
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.training.methods.base import Start
from ruler_dist.training.methods.schedules import CosineSchedule
from ruler_dist.training.neutral_choice import Survey


class Blind(CosineSchedule):
    def check(self, model: Model, spec: ModelSpec, sample: Rows) -> None:
        super().check(model, spec, sample)
        if not cut_off(model, spec, model.state, sample.features, links=False).whole:
            refuse(
                "blind needs a model whose sensitive inputs first meet a Linear layer or an "
                "Embedding, where they can be cut off. Use neutral or ruler-plus."
            )

    def prepare(
        self, model: Model, spec: ModelSpec, state: State, data: Survey, pool: WorkerPool
    ) -> Start:
        """The saved model is blind, with no wrapper around it."""
        cut = cut_off(model, spec, state, data.training.features, links=False)
        return Start(
            cut.state, self.optimiser(state, cut.frozen), prove(model, spec, cut.state)[-1]
        )
