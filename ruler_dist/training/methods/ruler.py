"""``ruler``: the paper's method. Originals train beside the nearby rows that flip them."""

from ruler_dist.backends.ascent import Budget, ascend
from ruler_dist.backends.placement import Replica
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.training.blocks import SearchedBlock
from ruler_dist.training.methods.base import PaperSchedule, Score

# Two points above a fall of 90%, so that sampling error does not undo it on other draws.
_WANTED_FALL = 0.92


class Ruler(PaperSchedule):
    aims = ("domain",)
    ranks_on_draws = True

    @property
    def originals_per_batch(self) -> int:
        return self.settings.batch_rows - self.room_for(1)

    def search(self, replica: Replica, originals: Rows, stream: Stream) -> SearchedBlock:
        budget = Budget(self.settings.search_steps, self.settings.epsilon)
        ends, flipped = ascend(replica, originals, budget)
        return SearchedBlock(originals, flipped, ends[flipped, None])

    def rank(self, score: Score, before: Score) -> tuple[float, ...]:
        """The most accurate epoch that is fair enough, else the fairest that has not collapsed.

        This training is unsteady, so its last epoch is often a poor one.
        """
        if score.data.collapsed:
            return (0,)
        if (score.domain.rates <= (1 - _WANTED_FALL) * before.domain.rates).all():
            return 2, score.data.accuracy
        return 1, -score.domain.rates[-1], score.data.accuracy
