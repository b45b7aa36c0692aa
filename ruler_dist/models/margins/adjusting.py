"""Between a model's columns and the user's features: its constraints, and what they allow."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.models.adjusting.bounds import Bounds
from ruler_dist.models.adjusting.constraints import ModelConstraints, sweep
from ruler_dist.models.adjusting.designs import StackedDesign
from ruler_dist.models.margins.parameters import AdditiveParameters, Adjustable, Directions
from ruler_dist.models.margins.preprocessing import Preprocessing

# A product of two features rises in some rows and falls in others, which a few dozen will show.
_SWEPT_ROWS = 32


class BoundMember(NamedTuple):
    preprocessing: Preprocessing
    parameters: AdditiveParameters

    def features_in(self, columns: Iterable[int]) -> frozenset[int]:
        sources = (self.preprocessing.sources[column] for column in columns)
        return frozenset[int]().union(*sources) - {-1}

    def moves(self, rows: Floats, feature: int) -> Directions:
        """The columns that rise with a feature, with 1, and those that fall, with -1."""
        swept = sweep(rows, feature, _SWEPT_ROWS)
        cells = self.preprocessing.matrix(np.concatenate(swept)).reshape(*swept.shape[:2], -1)
        steps = np.diff(cells, axis=0)
        return frozenset(
            (column, sign)
            for sign in (1, -1)
            for column in np.flatnonzero((sign * steps > 0).any(axis=(0, 1))).tolist()
        )


def with_stated(
    declared: ModelConstraints, members: Sequence[BoundMember], rows: Floats, sign: int
) -> ModelConstraints:
    """With those that the model states. An ensemble's members were all fitted under the same."""
    member = members[0]
    stated, groups = member.parameters.monotone(), member.parameters.interactions()
    constrained, monotone = member.features_in(stated), {}
    for feature in sorted(constrained):
        if member.preprocessing.domain.is_number[feature]:
            ways = {way * stated.get(column, 0) for column, way in member.moves(rows, feature)}
            if ways in ({1}, {-1}):
                monotone[feature] = sign * ways.pop()
    interactions = None if groups is None else tuple(map(member.features_in, groups))
    return ModelConstraints(
        monotone | dict(declared.monotone), constrained | declared.constrained, interactions
    )


def adjustable(
    members: Sequence[BoundMember], rows: Floats, output: int, monotone: Mapping[int, int]
) -> Adjustable:
    """``monotone`` is by feature, for the margin. ``changed`` gives each member's parameters."""
    parts = []
    for member in members:
        wanted = {frozenset({each}) for each in member.parameters.monotone().items()}
        for feature, sign in monotone.items():
            wanted.add(frozenset((n, way * sign) for n, way in member.moves(rows, feature)))
        batches = member.preprocessing.batches(rows)
        parts.append(member.parameters.adjustable(batches, output, sorted(wanted, key=sorted)))
    design = StackedDesign([part.design for part in parts])

    def changed(change: Doubles) -> list[AdditiveParameters]:
        return [part.changed(own) for part, own in zip(parts, design.split(change), strict=True)]

    return Adjustable(design, Bounds.stacked([part.bounds for part in parts]), changed)
