"""A few IDIs of each model, with their counterparts, in the user's own values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.backends.idis import Pairs, pair_up
from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.decoding import values_of
from ruler_dist.evaluation.audit_record import Example
from ruler_dist.evaluation.counts import task_starts
from ruler_dist.models.mlp import State

_PER_MODEL, _FIRST_LOOK = 3, 512


@dataclass(frozen=True)
class ExampleSearch:
    """Looks among the ``real`` rows or, where that is None, among ``draws`` of a ``stream``."""

    states: tuple[State, ...]
    classes: tuple[Value, ...]
    stream: Stream
    draws: int
    real: Floats | None

    def __call__(self, replica: Predictor, model: int) -> list[Example]:
        """Examples that are IDIs of this one of the models."""
        replica.load(self.states[model])
        found: list[Pairs] = []
        for rows in self._candidates(replica):
            pairs = pair_up(replica, rows)
            # A real row that is at odds with a link may differ from a variant of its own sex.
            apart = (pairs.rows != pairs.others)[:, replica.variants.sensitive].any(axis=1)
            found.append(pairs.take(np.flatnonzero(apart)))
            if sum(len(each.rows) for each in found) >= _PER_MODEL:
                break
        pairs = Pairs.join(found)
        both = np.stack([pairs.rows, pairs.others], axis=1)[:_PER_MODEL]
        return [self._describe(replica, pair) for pair in both]

    def _candidates(self, replica: Predictor) -> Iterator[Floats]:
        count = self.draws if self.real is None else len(self.real)
        cuts = sorted({0, min(_FIRST_LOOK, count), *task_starts(replica.variants, count)})
        for start, stop in zip(cuts, [*cuts[1:], count], strict=True):
            if self.real is None:
                yield replica.variants.consistent(replica.domain.draw(self.stream, start, stop))
            else:
                yield self.real[start:stop]

    def _describe(self, replica: Predictor, pair: Floats) -> Example:
        answers = []
        for state in self.states:
            replica.load(state)
            own, other = replica.predict(pair).tolist()
            answers.append((self.classes[own], self.classes[other]))
        values = {
            axis.name: values_of(axis, np.ascontiguousarray(numbers)).to_pylist()
            for axis, numbers in zip(replica.domain.axes, pair.T, strict=True)
        }
        return Example(
            real=self.real is not None,
            features={name: own for name, (own, _) in values.items()},
            changes={name: other for name, (own, other) in values.items() if other != own},
            answers=tuple(answers),
        )
