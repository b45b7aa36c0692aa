"""The data that platforms keep: lists of paths, Delta tables and Ray Datasets."""

import sys

import deltalake
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier

import ruler_dist
from ruler_dist import InputError
from ruler_dist.data import sources
from ruler_dist.runtime.local import local_ray

LOG = {"sensitive": "sex", "decision": "hired", "favourable": 1}
ASKED = {"sensitive": "sex", "label": "hired", "favourable": 1, "samples": 1000}


@pytest.fixture(scope="module")
def people():
    rng, rows = np.random.default_rng(0), 6000
    sex, skill = rng.integers(2, size=rows), rng.normal(size=rows)
    table = pd.DataFrame({"sex": sex, "skill": skill, "height": rng.normal(sex, 1)})
    return table.assign(hired=1 * (2 * skill + 1.5 * sex + rng.logistic(size=rows) > 1))


@pytest.fixture(scope="module")
def model(people):
    return LGBMClassifier(n_estimators=20, verbose=-1).fit(
        people[["skill", "height"]], people.hired
    )


def groups(data):
    return ruler_dist.estimate(data, **LOG).groups


def test_a_list_of_paths_is_one_table(people, model, tmp_path):
    paths = [tmp_path / "b" / "rows.csv", tmp_path / "a" / "rows.csv"]
    for path, rows in zip(paths, (people[:1000], people[1000:]), strict=True):
        path.parent.mkdir()
        rows.to_csv(path, index=False)
    assert groups(paths) == groups(people)
    run = ruler_dist.repair(
        paths, model=model, out=tmp_path / "run", proxies=False, min_ratio=0.7, **ASKED
    )
    assert run.predict(paths)["skill"].to_pylist() == pytest.approx(people.skill.tolist())
    # The saved config names them all.
    assert ruler_dist.estimate(config=run.path, model=run.model).groups == run.report.after.groups
    with pytest.raises(InputError, match="twice"):
        groups([paths[0], paths[0].parent])


def test_a_list_of_partitions_keeps_their_key(people, tmp_path):
    people.to_parquet(tmp_path, partition_cols=["sex"])
    assert groups([tmp_path / "sex=0", tmp_path / "sex=1"]) == groups(people)


@pytest.mark.parametrize("settings", [None, {"delta.enableDeletionVectors": "true"}])
def test_a_delta_table_is_read_at_its_current_version(people, tmp_path, settings):
    table = people.assign(sex=people.sex.map({0: "f/x", 1: "m y"}))
    deltalake.write_deltalake(tmp_path, table[:4000], partition_by=["sex"], configuration=settings)
    deltalake.write_deltalake(tmp_path, table[4000:], mode="append")
    deltalake.DeltaTable(tmp_path).delete("skill > 1")
    assert groups(tmp_path) == groups(table[table.skill <= 1])
    with pytest.raises(InputError, match="table's own path"):
        groups(tmp_path / "*" / "*.parquet")


def test_without_its_package_a_delta_table_names_the_extra(people, tmp_path, monkeypatch):
    deltalake.write_deltalake(tmp_path, people)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"ruler-dist\[delta\]"):
        groups(tmp_path)


def test_features_are_the_same_however_the_passes_are_cut(people, model, tmp_path, monkeypatch):
    table = people.assign(town=np.repeat(["a", "b", None], 2000))
    table.loc[5000, "skill"] = np.nan
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=500)
    whole = ruler_dist.estimate(tmp_path / "rows.parquet", model=model, by="town", **ASKED)
    monkeypatch.setattr(sources, "_SMALL_ROWS", 1000)
    assert ruler_dist.estimate(tmp_path / "rows.parquet", model=model, by="town", **ASKED) == whole


@pytest.fixture(scope="module")
def ray():
    with local_ray(3, 0):
        import ray.data

        ray.data.DataContext.get_current().enable_progress_bars = False
        yield ray


@pytest.mark.ray
def test_a_ray_dataset_is_measured_repaired_and_predicted(ray, people, model):
    dataset = ray.data.from_pandas([people[n : n + 1500] for n in range(0, 6000, 1500)])
    assert groups(dataset.filter(lambda row: row["skill"] > 0)) == groups(people[people.skill > 0])
    assert not dataset.context.execution_options.preserve_order

    asked = ASKED | {"model": model, "min_ratio": 0.8}
    run, local = ruler_dist.repair(dataset, **asked), ruler_dist.repair(people, **asked)
    assert run.report.workers == 3
    assert run.report.after.groups == local.report.after.groups
    predicted = run.predict(dataset)
    assert isinstance(predicted, ray.data.Dataset)
    frame = predicted.to_pandas()
    assert sorted(frame.skill) == sorted(people.skill)
    assert list(frame.prediction) == list(
        run.model.predict(frame[["skill", "height"]].astype(float))
    )
    assert len(ruler_dist.alternatives(dataset, model=model, workers=1, **ASKED)) > 2


@pytest.mark.ray
def test_a_ray_dataset_is_streamed_to_train_a_network(ray, people):
    asked = ASKED | {"method": "blind", "stream": True, "epochs": 2, "max_epochs": 2, "workers": 2}
    run = ruler_dist.repair(ray.data.from_pandas([people[:3000], people[3000:]]), **asked)
    assert run.report.after.accuracy > 0.7


@pytest.mark.ray
@pytest.mark.parametrize("bundles", [[{"CPU": 2}], [{"CPU": 1}] * 3])
def test_a_repair_runs_within_a_trials_reservation(ray, people, model, tmp_path, bundles):
    from ray import tune

    asked = ASKED | {"model": model, "workers": 2, "wait": 60}

    def trial(config):
        report = ruler_dist.repair(people, **asked, **config).report
        tune.report({"workers": report.workers, "ratio": report.after.groups[0].ratio})

    tuner = tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory(bundles)),
        param_space={"min_ratio": 0.8},
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    )
    (result,) = tuner.fit()
    assert result.error is None
    assert result.metrics["workers"] == 2
    assert result.metrics["ratio"] > 0.7
