import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from ruler_dist.core.randomness import Stream
from ruler_dist.engines.idis import find_idis
from ruler_dist.measure.individual.counts import Draws, count_rows, draw_tasks
from tests.cases import Case, plain_predictions, plain_variants, random_case


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("seed", range(24))
def test_idis_are_those_of_the_definition(seed, engine):
    case = random_case(seed, rows=80)
    replica, rows, sensitive = case.replica(engine), case.rows.features, case.config.data.sensitive

    def idis(attributes):
        variants = (plain_variants(case.config, row, attributes) for row in rows)
        return np.array([len(set(plain_predictions(case, each))) > 1 for each in variants])

    expected = [idis([name]) for name in sensitive]
    if len(sensitive) > 1:
        expected.append(np.any([idis(sensitive), *expected], axis=0))
    assert expected[-1].any()
    assert np.array_equal(find_idis(replica, rows)[1], expected)


def test_accuracy_and_balanced_accuracy():
    case = random_case(2, rows=5000)
    tally, labels = count_rows(case.replica(), case.rows), case.rows.labels
    right = plain_predictions(case, case.rows.features) == labels
    assert tally.total == 5000
    assert tally.accuracy == right.mean()
    assert tally.balanced_accuracy == np.mean([right[labels == c].mean() for c in range(3)])


def test_draws_are_uniform_on_each_grid():
    variants = random_case(2).spec().variants
    tasks = list(draw_tasks(variants, Stream(1), 120_001))
    draws = np.concatenate(
        [variants.domain.draw(each.stream, each.start, each.stop) for each in tasks]
    )
    assert len(tasks) > 1
    assert np.array_equal(draws, variants.domain.draw(Stream(1), 0, 120_001))
    for axis, column in zip(variants.domain.axes, draws.T, strict=True):
        values, counts = np.unique(column, return_counts=True)
        assert np.array_equal(values, axis.grid())
        assert stats.chisquare(counts).pvalue > 0.001
    assert np.abs(np.corrcoef(draws.T) - np.eye(6)).max() < 0.015


@pytest.mark.parametrize(
    ("count", "length"), [(10**6, 49_920), (2 * 10**8 + 1, 149_760), (10**9, 399_360)]
)
def test_the_cuts_of_a_saved_estimate_stay_and_cover_each_draw_once(count, length):
    variants = random_case(2).spec().variants
    tasks = list(draw_tasks(variants, Stream(1), count))
    assert tasks[0] == Draws(Stream(1), 0, length)
    assert [each.stop for each in tasks] == [*(each.start for each in tasks[1:]), count]
    assert list(draw_tasks(variants, Stream(1), count, done=3)) == tasks[3:]


def test_a_task_counts_the_same_in_slices():
    replica = random_case(2).replica()
    own, found = find_idis(replica, replica.domain.draw(Stream(1), 100, 20_000))
    tally = Draws(Stream(1), 100, 20_000)(replica)
    assert np.array_equal(tally.idis, found.sum(axis=1))
    assert np.array_equal(tally.predicted, np.bincount(own, minlength=replica.classes))


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("seed", [3, 4, 8, 9, 12, 13, 17, 23, 24, 27])
def test_shifts_find_the_idis_that_tables_do(seed, engine):
    case = random_case(seed)
    features = case.config.features | {"age": replace(case.config.features["age"], step=1, max=24)}
    replica = Case(replace(case.config, features=features), case.state, case.rows).replica(engine)
    draws = replica.domain.draw(Stream(seed), 0, 1000)
    assert replica.variants.shifts is not None
    for shifted, plain in zip(
        *(find_idis(replica, draws, drawn=way) for way in (True, False)), strict=True
    ):
        assert np.array_equal(shifted, plain)
