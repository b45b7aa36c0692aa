"""``ruler``: the paper's method. Originals train beside the nearby rows that flip them."""

from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.ascent import Budget, ascend, step_as_authors
from ruler_dist.engines.base import Differentiable, Predictor, require
from ruler_dist.repairs.methods.schedules import PaperSchedule
from ruler_dist.repairs.training.blocks import SearchedBlock
from ruler_dist.repairs.training.validation import EpochScore

# Two points above a fall of 90%, so that sampling error does not undo it on other draws.
_WANTED_FALL = 0.92


class Ruler(PaperSchedule):
    instance_size, aims, ranks_on_draws = 1, ("domain",), True

    def search(self, replica: Predictor, originals: Rows, stream: Stream) -> SearchedBlock:
        if self.settings.search == "authors":
            ends, flipped = step_as_authors(require(replica, Differentiable), originals)
        else:
            budget = Budget(self.settings.search_steps, self.settings.epsilon)
            ends, flipped = ascend(require(replica, Differentiable), originals, budget)
        instances = self.labelled(Rows(ends[flipped], originals.labels[flipped]))
        return SearchedBlock(self.labelled(originals), flipped, instances)

    def rank(self, score: EpochScore, start: EpochScore) -> tuple[float, ...]:
        """The most accurate epoch that is fair enough, else the fairest that has not collapsed.

        This training is unsteady, so its last epoch is often a poor one.
        """
        if score.data.collapsed:
            return (0,)
        if (score.domain.rates <= (1 - _WANTED_FALL) * start.domain.rates).all():
            return 2, score.data.accuracy
        return 1, -score.domain.rates[-1], score.data.accuracy
