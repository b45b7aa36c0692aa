"""Which features give a sensitive attribute away, by Theil's U."""

import numpy as np

from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.audit_record import Proxy
from ruler_dist.evaluation.groups import group_of

_SHOWN, _QUANTILES, _LEAST_SHARE = 5, 10, 0.005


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
    for place, (axis, values) in enumerate(zip(axes, sample.T, strict=True)):
        if place in variants.sensitive or axis.feature.input is False:
            continue
        if axis.categories is None:
            values = np.nan_to_num(values, posinf=axis.high + axis.step)
            cuts = np.quantile(values, np.arange(1, _QUANTILES) / _QUANTILES)
            # A value that fills a whole quantile, such as zero, gets a bin of its own.
            values = sum(np.searchsorted(cuts, values, side) for side in ("left", "right"))
        cells = values.astype(np.int64) * (groups.max() + 1)
        # What a feature seems to tell of shuffled groups is chance, and is taken off.
        share = (_entropy(cells + shuffled) - _entropy(cells + groups)) / uncertainty
        if share >= _LEAST_SHARE:
            found.append(Proxy(axis.name, round(share, 4), place in linked))
    return tuple(sorted(found, key=lambda proxy: -proxy.share)[:_SHOWN])


def _entropy(codes: Ints) -> float:
    shares = np.unique(codes, return_counts=True)[1] / max(1, len(codes))
    return float(-shares @ np.log(shares))
