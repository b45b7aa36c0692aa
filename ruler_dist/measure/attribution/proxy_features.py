"""Proxy features: those that predict an attribute, and those through which a proxy part comes."""

from functools import cached_property

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.domain.groups import group_of
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.proxies.design import DesignMatrix
from ruler_dist.results.audit import Proxy

# As many as fit in a sentence.
_MOST_NAMED = 3
# A feature that carries less of a proxy part than this is not worth naming.
_LEAST_SHARE = 0.1
# The rows of the audit's table of associations.
_MOST_LISTED = 5
# A number is binned by deciles, which leaves each bin enough rows for an entropy.
_QUANTILES = 10
# A smaller share of an attribute's entropy is too little to list.
_LEAST_ASSOCIATION = 0.005


class ProxyFeatures:
    """A linear fit, on the model's other inputs, of how its ranks depart from the references'."""

    def __init__(
        self, variants: Variants, inputs: DesignMatrix, rows: Rows, own: Doubles, wanted: Doubles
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
        return tuple(self._names[n] for n in np.argsort(-parts)[:_MOST_NAMED] if parts[n] > least)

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


def associations(variants: Variants, attribute: int, sample: Floats) -> tuple[Proxy, ...]:
    """The strongest, among the model's inputs that are not sensitive themselves."""
    axes = variants.domain.axes
    groups = group_of(axes[attribute], sample[:, attribute])
    uncertainty = _entropy(groups)
    if not uncertainty:
        return ()
    shuffled = np.random.default_rng(0).permutation(groups)
    linked = [link.feature for link in variants.links if link.attribute == attribute]
    found = []
    for index, (axis, values) in enumerate(zip(axes, sample.T, strict=True)):
        if index in variants.sensitive or axis.feature.input is False:
            continue
        if axis.categories is None:
            values = np.nan_to_num(values, posinf=axis.high + axis.step)
            cuts = np.quantile(values, np.arange(1, _QUANTILES) / _QUANTILES)
            # A value that fills a whole quantile, such as zero, gets a bin of its own.
            values = sum(np.searchsorted(cuts, values, side) for side in ("left", "right"))
        cells = values.astype(np.int64) * (groups.max() + 1)
        # What a feature seems to tell of shuffled groups is chance, and is taken off.
        share = (_entropy(cells + shuffled) - _entropy(cells + groups)) / uncertainty
        if share >= _LEAST_ASSOCIATION:
            found.append(Proxy(axis.name, round(share, 4), index in linked))
    return tuple(sorted(found, key=lambda proxy: -proxy.share)[:_MOST_LISTED])


def _entropy(codes: Ints) -> float:
    shares = np.unique(codes, return_counts=True)[1] / max(1, len(codes))
    return float(-shares @ np.log(shares))
