"""``pgd``: the paper's baseline. Ordinary adversarial training, blind to what is sensitive."""

from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.ascent import Budget, ascend
from ruler_dist.engines.base import Differentiable, Predictor, require
from ruler_dist.repairs.methods.schedules import PaperSchedule
from ruler_dist.repairs.training.blocks import SearchedBlock


class Pgd(PaperSchedule):
    aims, is_adversarial = (), True

    def search(self, replica: Predictor, originals: Rows, stream: Stream) -> SearchedBlock:
        budget = Budget(self.settings.search_steps, self.settings.epsilon, bound_sensitive=True)
        ends, _ = ascend(require(replica, Differentiable), originals, budget)
        return super().search(replica, Rows(ends, originals.labels), stream)
