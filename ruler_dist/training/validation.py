"""Judging an epoch, on validation rows and on draws of its own. Test rows play no part."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from ruler_dist.cluster.base import Ref
from ruler_dist.data.rows import Rows
from ruler_dist.data.variants import Variants
from ruler_dist.measure.tally import Tally, draw_tasks, task_starts
from ruler_dist.models.stack import State
from ruler_dist.randomness import Stream
from ruler_dist.training.generator import Generator
from ruler_dist.training.methods.base import Score
from ruler_dist.training.team import Team


@dataclass(frozen=True)
class Exam:
    """The same rows and draws judge every epoch, so chance does not separate two of them."""

    variants: Variants
    rows: Rows
    draws: int
    stream: Stream


class Validator:
    def __init__(self, exam: Exam, team: Team) -> None:
        self._team, self._turns = team, itertools.count()
        self._cluster = cluster = team.cluster
        starts = task_starts(exam.variants, len(exam.rows))
        self._rows = [cluster.share([exam.rows[at : at + starts.step]]) for at in starts]
        self._draws = [
            cluster.share(task) for task in draw_tasks(exam.variants, exam.stream, exam.draws)
        ]

    def submit(self, weights: Ref[State]) -> Callable[[], Score]:
        """Set the generators to work, and return a function that waits for their score."""
        generators = self._team.generators
        data, domain = (
            [
                generators[next(self._turns) % len(generators)].call(Generator.tally, weights, task)
                for task in tasks
            ]
            for tasks in (self._rows, self._draws)
        )
        return lambda: Score(self._add_up(data), self._add_up(domain))

    def _add_up(self, tallies: Sequence[Ref[Tally]]) -> Tally:
        return reduce(add, map(self._cluster.get, tallies))
