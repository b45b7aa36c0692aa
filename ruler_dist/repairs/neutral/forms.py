"""What a correction asks of the form that it is made in."""

from abc import ABC, abstractmethod

from ruler_dist.core.arrays import Doubles
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores, Task
from ruler_dist.engines.networks.mlp import State
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.repairs.solver.problem import Problem


class UncorrectableError(Exception):
    """A form has no change that would keep the model's constraints. The text says why."""


class Form(ABC):
    @abstractmethod
    def uncorrected(self) -> State:
        """The neutral score alone."""

    @abstractmethod
    def problem(self, rows: Rows, scores: Scores, task: Task) -> Problem:
        """What the solver may change. ``rows`` begin with the study's. It is called once."""

    @abstractmethod
    def corrected(self, change: Doubles, distribution: ScoreDistribution) -> State:
        """With a change that the solver found, and an offset that keeps the mean outcome."""
