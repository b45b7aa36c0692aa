"""A few IDIs of each model, with their counterparts, in the user's own values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import Value
from ruler_dist.core.arrays import Floats
from ruler_dist.core.randomness import Stream, row_hashes
from ruler_dist.domain.decoding import predictions_of, values_of
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.idis import Pairs, pair_up
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.individual.counts import task_starts
from ruler_dist.results.audit import Example

# The examples that a page shows of each model.
_PER_MODEL = 3
# An unfair model has IDIs among the first rows, which spares trying the rest.
_FIRST_LOOK = 512
# Examples are blended from so many IDIs, since a blend may be no IDI itself.
_BASES = 24
# Each is blended with so many near rows, so that it is no real person.
_NEIGHBOURS = 6
# The blends that are tried for each IDI.
_BLENDS = 16
# Bounds the work of finding the neighbours.
_COMPARED_CELLS = 200_000


@dataclass(frozen=True)
class ExampleSearch:
    """Looks for IDIs that resemble the ``sample`` and are no ``known`` row, and else among draws.

    ``known`` has the ``people`` of real rows. With ``real``, it looks in the sample itself.
    An example takes no category that fewer than ``min_rows`` have, since that would point to them.
    """

    states: tuple[State, ...]
    classes: tuple[Value, ...]
    stream: Stream
    draws: int
    sample: Floats
    known: NDArray[np.uint64]
    min_rows: int
    real: bool = False

    def __call__(self, replica: Predictor, model: int) -> list[Example]:
        """Examples that are IDIs of this one of the models."""
        replica.load(self.states[model])
        pairs = _first_idis(replica, _pieces(self.sample), _PER_MODEL if self.real else _BASES)
        if not self.real:
            blends = [self._blends(replica, row, n) for n, row in enumerate(pairs.rows)]
            firsts = [_first_idis(replica, [each], 1) for each in blends]
            pairs = Pairs.join([pairs.take(np.arange(0)), *firsts])
        is_blended = bool(len(pairs.rows)) and not self.real
        if not (len(pairs.rows) or self.real):
            pairs = _first_idis(replica, self._draws(replica), _PER_MODEL)
        both = np.stack([pairs.rows, pairs.others], axis=1)[:_PER_MODEL]
        return [self._describe(replica, pair, is_blended=is_blended) for pair in both]

    def _blends(self, replica: Predictor, row: Floats, number: int) -> Floats:
        """Rows on the grid, each of whose features comes from the row or from a neighbour."""
        domain, variants = replica.domain, replica.variants
        others = domain.bounded(self.sample[: max(64, _COMPARED_CELLS // len(row))])
        apart = abs(others - domain.bounded(row)) / (others.std(axis=0) + 1e-30)
        distances = np.where(domain.is_number, np.minimum(apart, 2), apart > 0).sum(axis=1)
        nearest = np.argsort(np.where(distances > 0, distances, np.inf), kind="stable")[
            :_NEIGHBOURS
        ]
        uniforms = (
            self.stream.child("blend", number).uniform(0, _BLENDS * len(row)).reshape(_BLENDS, -1)
        )
        donors = np.concatenate([self.sample[nearest], np.tile(row, (len(nearest), 1))])
        blends = np.take_along_axis(donors, (uniforms * len(donors)).astype(np.int64), axis=0)
        blends = variants.consistent(domain.snap(blends))
        return self._without_rare(variants, blends[~np.isin(people(variants, blends), self.known)])

    def _without_rare(self, variants: Variants, rows: Floats) -> Floats:
        """The rows that have no category which points to a few of the sampled people."""
        for index in _described(variants):
            if not variants.domain.is_number[index]:
                values, holders = np.unique(self.sample[:, index], return_counts=True)
                rows = rows[np.isin(rows[:, index], values[holders >= self.min_rows])]
        return rows

    def _draws(self, replica: Predictor) -> Iterator[Floats]:
        step = min(task_starts(replica.variants, 1).step, replica.draws_per_call)
        for start in range(0, self.draws, step):
            drawn = replica.domain.draw(self.stream, start, min(start + step, self.draws))
            drawn = replica.variants.consistent(drawn)
            if len(self.sample):
                drawn = self._without_rare(replica.variants, drawn)
            yield from _pieces(drawn)

    def _describe(self, replica: Predictor, pair: Floats, *, is_blended: bool) -> Example:
        answers = []
        for state in self.states:
            replica.load(state)
            own, other = predictions_of(self.classes, replica.predict(pair)).to_pylist()
            answers.append((own, other))
        axes = replica.domain.axes
        values = {
            axes[index].name: values_of(axes[index], pair[:, index].copy()).to_pylist()
            for index in _described(replica.variants)
        }
        return Example(
            real=self.real,
            blended=is_blended,
            features={name: own for name, (own, _) in values.items()},
            changes={name: other for name, (own, other) in values.items() if other != own},
            answers=tuple(answers),
        )


def people(variants: Variants, rows: Floats) -> NDArray[np.uint64]:
    """A hash of each row that its variants share, as do rows that round to it on the grid."""
    others = [index for index in _described(variants) if index not in variants.varying]
    return row_hashes(variants.domain.snap(rows), np.array(others, np.int64))


def _described(variants: Variants) -> list[int]:
    """The features that an example shows: the model's inputs, and whatever varies."""
    return [
        index
        for index, axis in enumerate(variants.domain.axes)
        if (axis.feature.input is not False or index in variants.varying) and not axis.is_estimated
    ]


def _pieces(rows: Floats) -> list[Floats]:
    """A few rows first, since they will often do."""
    return [rows[:_FIRST_LOOK], rows[_FIRST_LOOK:]]


def _first_idis(replica: Predictor, candidates: Iterable[Floats], count: int) -> Pairs:
    found = [pair_up(replica, replica.domain.draw(Stream(0), 0, 0))]
    for rows in filter(len, candidates):
        pairs = pair_up(replica, rows)
        # A real row that is at odds with a link may differ from a variant of its own sex.
        apart = (pairs.rows != pairs.others)[:, replica.variants.sensitive].any(axis=1)
        found.append(pairs.take(np.flatnonzero(apart)[:count]))
        if sum(len(each.rows) for each in found) >= count:
            break
    pairs = Pairs.join(found)
    return pairs.take(np.arange(len(pairs.rows))[:count])
