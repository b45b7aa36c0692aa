"""Rows that are copies of each other, as oversampling or a join leaves them.

A copy in another fold would give its row's group and label away. But in a table of a few coarse
features, different people are alike by chance, and those must stay apart.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ruler_dist.config.schema import ROW
from ruler_dist.core.arrays import Ints
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants

Keys = NDArray[np.uint64]

# Fewer repeated rows than this share can mislead no fit.
_LEAST_SHARE = 0.01
# Rows that share their features are copies if they agree in groups and label this well, as a kappa.
_LEAST_AGREEMENT = 0.8
# An odd number with well mixed bits: 2 ** 64 over the golden ratio.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def has_copies(variants: Variants, rows: Rows) -> bool:
    features, outcomes = _keys(variants, rows)
    alike = counts_of(features) - 1
    if np.count_nonzero(alike) <= _LEAST_SHARE * len(rows):
        return False
    agreement = ((counts_of(features ^ outcomes) - 1)[alike > 0] / alike[alike > 0]).mean()
    chance = (counts_of(outcomes) - 1).mean() / len(rows)
    return bool(agreement - chance > _LEAST_AGREEMENT * (1 - chance))


def without_copies(variants: Variants, rows: Rows) -> Rows:
    """The first of each, with the weight of all."""
    _, firsts, inverse = np.unique(keys_of(variants, rows), True, True)
    weights, order = np.bincount(inverse, rows.weights_or_ones), np.argsort(firsts)
    return dataclasses.replace(rows[firsts[order]], weights=weights[order].astype(np.float32))


def keys_of(variants: Variants, rows: Rows) -> Keys:
    """A hash of each row's features and label."""
    features, outcomes = _keys(variants, rows)
    return features ^ outcomes


def counts_of(keys: Keys) -> Ints:
    """How many of the keys equal each."""
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse]


def _keys(variants: Variants, rows: Rows) -> tuple[Keys, Keys]:
    """One hash of the ordinary features, and one of the attributes and the label."""
    names, columns = variants.domain.names, rows.features.T
    others = [n for n, name in enumerate(names) if name != ROW and n not in variants.sensitive]
    return (
        _hashed((columns[index] for index in others), len(rows), 1),
        _hashed([*columns[list(variants.sensitive)], rows.labels], len(rows), 2),
    )


def _hashed(columns: Iterable[NDArray[np.number]], rows: int, seed: int) -> Keys:
    keys = np.full(rows, seed, np.uint64)
    for column in columns:
        keys ^= column.astype(np.float64).view(np.uint64)
        keys = (keys ^ keys >> np.uint64(32)) * _MULTIPLIER
    return keys
