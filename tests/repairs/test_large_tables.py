"""Samples by group, sums over all rows, and a solver whose shards the workers keep."""

import os

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import ruler_dist
from benchmarks.large import ASKED, INPUTS, booster, people
from ruler_dist.config.schema import Feature
from ruler_dist.core.progress import Progress
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.sampling import Sampling
from ruler_dist.domain.variants import Variants
from ruler_dist.measure import estimation
from ruler_dist.repairs.solver import fold
from ruler_dist.runtime.kept import KeptShards
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources
from ruler_dist.runtime.role import Role


def drawn(groups, labels, wanted):
    feature = Feature(type="category", values=tuple(range(groups.max() + 1)))
    variants = Variants.of(Domain({"group": feature}), ["group"], ())
    rows = Rows(groups[:, None].astype(np.float32), labels)
    sampling = Sampling.like(variants, rows, 2, len(rows), wanted)
    return sampling.weighted(sampling.draw(rows, np.random.default_rng(1).random(len(rows))))


def test_a_small_group_and_a_rare_label_are_kept_and_weighted_back():
    rng = np.random.default_rng(0)
    groups, labels = 1 * (rng.random((2, 500_000)) < [[0.004], [0.008]])
    sample = drawn(groups, labels, 20_000)
    assert (sample.features.sum(), sample.labels.sum()) == (groups.sum(), labels.sum())
    for own, whole in (sample.features[:, 0], groups), (sample.labels, labels):
        assert np.average(own, weights=sample.weights) == pytest.approx(whole.mean(), rel=0.02)


def test_many_small_groups_at_most_double_a_sample():
    numbers = np.arange(300_000)
    assert 19_000 < len(drawn(numbers % 1000, numbers % 2, 10_000)) < 21_000
    assert drawn(numbers % 2, numbers % 3 % 2, 20_000).weights is None


def fitted(table, inputs=INPUTS):
    return LogisticRegression().fit(table[inputs], table.y)


@pytest.mark.slow
def test_the_parts_of_a_gap_are_those_of_all_rows_however_small_the_sample(monkeypatch):
    table, _ = people(60_000, np.random.default_rng(0), share=0.1)
    table["group"] = 1 * (table.group == 2)
    asked = ASKED | {"model": fitted(table, [*INPUTS, "group"]), "proxies": True}
    settings = {"train": table[:30_000], "data.test": table[30_000:], "population": "data"}
    monkeypatch.setattr(estimation, "_SAMPLE_ROWS", 100_000)
    (whole,) = ruler_dist.estimate(**asked, **settings).gaps
    monkeypatch.setattr(estimation, "_SAMPLE_ROWS", 3000)
    (summed,) = ruler_dist.estimate(**asked, **settings).gaps
    for part in "direct", "proxy", "proxy_low", "proxy_high":
        assert getattr(summed, part) == pytest.approx(getattr(whole, part), abs=0.004)


@pytest.mark.slow
def test_the_proxy_of_a_tiny_group_is_removed_from_a_large_table():
    rng = np.random.default_rng(0)
    model, (fresh, merit) = booster(rng), people(400_000, rng)
    table, _ = people(600_000, rng)
    run = ruler_dist.repair(table, model=model, samples=1000, **ASKED)
    assert 250_000 < run.report.rows["fitted"] < run.report.rows["train"]
    gap = run.report.after.gaps[-1]
    assert gap.proxy_high - gap.proxy_low < 0.12

    def excess(each):
        selected = each.predict(fresh[INPUTS])
        return (selected - 1.0 * (merit > np.quantile(merit, 1 - selected.mean())))[
            fresh.group == 2
        ]

    assert abs(excess(run.model).mean()) < abs(excess(model).mean()) / 2


@pytest.mark.ray
def test_a_sharded_solve_has_the_same_bytes_on_any_workers(monkeypatch):
    table, _ = people(20_000, np.random.default_rng(0), share=0.1)
    monkeypatch.setattr(fold, "_SHARD_ROWS", 1500)
    asked = ASKED | {"model": fitted(table), "min_ratio": 0.85, "samples": 1000}
    places = {"threads": 1}, {"threads": 2}, {"workers": 3}
    reports = [ruler_dist.repair(table, **asked, **each).report for each in places]
    assert len({each.after.fingerprints.model for each in reports}) == 1
    assert {gate.name: gate.status for gate in reports[0].gates}["min_ratio"] == "pass"
    assert reports[0].after.fingerprints.model != reports[0].before.fingerprints.model


@pytest.mark.ray
def test_a_lost_workers_shards_are_handed_out_again(tmp_path):
    def times(shard, factor):
        if shard == 3 and factor == 10 and not (tmp_path / "lost").exists():
            (tmp_path / "lost").touch()
            os._exit(1)
        return shard * factor

    with WorkerPool(Role, Resources(2, "cpu"), Progress(), uses_gpus=False, trainers=0) as pool:
        pool.setup({})
        shards = KeptShards([1, 2, 3, 4, 5], pool)
        assert shards.call(times, 1) == [1, 2, 3, 4, 5]
        assert shards.call(times, 10) == [10, 20, 30, 40, 50]
        assert pool.recoveries == 1
