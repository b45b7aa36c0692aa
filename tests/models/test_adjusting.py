"""Designs against dense matrices, and the order of leaves against sweeps of real trees."""

import lightgbm
import numpy as np
import pytest

from ruler_dist.models.adjusting.designs import FIXED, ColumnDesign, LeafDesign, StackedDesign
from ruler_dist.models.trees.lightgbm import LightGBMTerms

ROWS, SIZES = 3000, [3, 300, 1, 7, 2, 5]
RNG = np.random.default_rng(0)
LEAVES = np.array([RNG.integers(size, size=ROWS) for size in SIZES])
ONE_HOT = np.hstack([np.eye(size)[own] for size, own in zip(SIZES, LEAVES, strict=True)])
COLUMNS = np.column_stack([RNG.normal(1e3, size=ROWS), RNG.random(ROWS) < 0.3, np.arange(ROWS) < 5])
CENTRED = np.column_stack([COLUMNS - COLUMNS.mean(axis=0), np.ones(ROWS)])
DESIGNS = {
    "leaves": (LeafDesign(LEAVES, SIZES), ONE_HOT),
    "columns": (ColumnDesign(COLUMNS), CENTRED),
    "both": (
        StackedDesign([LeafDesign(LEAVES, SIZES), ColumnDesign(COLUMNS)]),
        np.hstack([ONE_HOT, CENTRED]),
    ),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_multiplies_as_its_matrix(name):
    rows = np.arange(1, ROWS, 3)
    design, matrix = DESIGNS[name][0].take(rows), DESIGNS[name][1][rows]
    change, values = RNG.normal(size=matrix.shape[1]), RNG.random(len(rows))
    np.testing.assert_allclose(design.times(change), matrix @ change, atol=1e-8)
    np.testing.assert_allclose(design.transposed_times(values), values @ matrix, atol=1e-6)
    np.testing.assert_allclose(design.sums_of_squares(values), values @ matrix**2)
    np.testing.assert_allclose(design.times(design.constant), 1)


def test_no_change_rests_on_a_few_rows():
    assert np.bincount(DESIGNS["leaves"][0].ties, ONE_HOT.sum(axis=0)).min() >= 20
    assert (DESIGNS["columns"][0].ties == FIXED).tolist() == [False, False, True, False]


@pytest.mark.parametrize("method", ["basic", "intermediate", "advanced"])
def test_any_change_within_the_bounds_keeps_trees_monotone(method):
    matrix = np.column_stack([RNG.normal(size=(ROWS, 3)).round(1), RNG.integers(6, size=ROWS)])
    amounts = matrix[:, 0] * (1 + matrix[:, 3] % 2) - matrix[:, 1] + np.sin(3 * matrix[:, 2])
    matrix[:, :3][RNG.random((ROWS, 3)) < 0.1] = np.nan
    settings = {"monotone_constraints": [1, -1, 0, 0], "monotone_constraints_method": method}
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1, **settings)
    terms = LightGBMTerms(
        LightGBMTerms.content_of(model.fit(matrix, amounts, categorical_feature=[3]))
    )
    adjustable = terms.adjustable([matrix], 0, [frozenset({(0, 1)}), frozenset({(1, -1)})])
    change = RNG.normal(size=len(adjustable.design.ties))

    def least_step(change, column, sign):
        swept = np.tile(matrix[:300], (71, 1, 1))
        swept[:, :, column] = np.linspace(-3.5, 3.5, 71)[:, None]
        margins = adjustable.changed(change).own_margins(np.concatenate(swept))
        return (sign * np.diff(margins.reshape(71, -1), axis=0)).min()

    enforced = adjustable.bounds.enforced(change)
    assert enforced.std() > 0.2
    for feature in ((0, 1), (1, -1)):
        assert least_step(change, *feature) < -1e-9 <= least_step(enforced, *feature)
