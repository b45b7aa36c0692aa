"""The features through which a proxy part comes."""

from functools import cached_property

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.neutral.inputs import Inputs

# So many features are named at most, and each carries this share of the part.
_MOST, _LEAST_SHARE = 3, 0.1


class Carriers:
    """A linear fit, on the model's other inputs, of how its ranks depart from the references'."""

    def __init__(
        self, variants: Variants, inputs: Inputs, rows: Rows, own: Doubles, wanted: Doubles
    ) -> None:
        self._inputs = inputs
        self._rows = rows
        self._scores = own, wanted
        self._names = variants.domain.names
        self._is_given = [
            variants.domain.features[name].input is not False for name in inputs.sources
        ]

    def of(self, contrast: Doubles) -> tuple[str, ...]:
        """Those that most widen a gap, which is this ``contrast`` times the rows' outcomes."""
        sources = [self._names.index(name) for name in self._inputs.sources]
        parts = np.bincount(sources, self._slopes * (contrast @ self._matrix))
        least = _LEAST_SHARE * np.maximum(parts, 0).sum()
        return tuple(self._names[n] for n in np.argsort(-parts)[:_MOST] if parts[n] > least)

    @cached_property
    def _matrix(self) -> Floats:
        matrix = self._inputs.of(self._rows.features)
        return np.asarray((matrix - matrix.mean(axis=0)) * self._is_given)

    @cached_property
    def _slopes(self) -> Doubles:
        from scipy.sparse.linalg import lsqr

        own, wanted = (np.argsort(np.argsort(each, kind="stable")) for each in self._scores)
        departure = ((own - wanted) / len(own)).astype(np.float32)
        damping = len(departure) ** 0.5 / 30
        return np.asarray(lsqr(self._matrix, departure, damp=damping, iter_lim=50)[0])
