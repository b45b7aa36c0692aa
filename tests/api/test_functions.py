import gc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import torch

import ruler_dist
from tests import networks
from tests.cases import loans_table

NAMES = {"label": "approved", "sensitive": ["sex", "age"]}
QUICK = {"epochs": 3, "samples": 2000}


@pytest.fixture
def numeric():
    frame = loans_table().to_pandas().drop(columns="id")
    return frame.assign(sex=frame["sex"] == "Male")


@pytest.mark.slow
def test_a_repaired_copy_of_the_callers_own_class(numeric, tmp_path):
    torch.manual_seed(0)
    net = networks.trained(networks.Plain())
    weights = {key: value.clone() for key, value in net.state_dict().items()}
    torch.set_num_threads(2)
    run = ruler_dist.repair(numeric, **NAMES, model=net, samples=2000)
    assert torch.get_num_threads() == 2
    assert type(run.model) is networks.Plain
    assert (net.training, run.model.training) == (True, False)
    torch.testing.assert_close(net.state_dict(), weights, rtol=0, atol=0)
    assert run.report.passed
    assert len(run.history) == run.report.epochs

    before = ruler_dist.estimate(numeric, **NAMES, model=net, population="data").unfairness[-1]
    after = ruler_dist.estimate(numeric, **NAMES, model=run.model, population="data").unfairness[-1]
    assert after.total == 3000
    assert after.count < before.count / 10

    kept, temporary = run.save(tmp_path / "kept"), run.path
    inputs, _ = networks.loans_tensors()
    for again in (ruler_dist.load_run(kept), ruler_dist.load_run(kept.path, model=net)):
        assert again.report == run.report
        torch.testing.assert_close(again.model(inputs), run.model(inputs))
    del run
    gc.collect()
    assert not temporary.exists()


@pytest.mark.slow
def test_every_kind_of_data_gives_the_same_run(loans, tmp_path):
    table = loans_table()
    table.to_pandas().to_csv(tmp_path / "a.csv", index=False)
    kinds = [table, table.to_pandas(), ds.dataset(tmp_path / "loans.parquet"), tmp_path / "a.csv"]
    settings = {**NAMES, **QUICK, "warmup": {"max_epochs": 5}, "hidden": [np.int64(8)]}
    runs = [ruler_dist.repair(data, **settings) for data in kinds]
    assert all(run.report.after == runs[0].report.after for run in runs)
    assert runs[0].report.widths == (5, 8, 2)
    assert "'id'" in runs[0].report.warnings[0].message

    # A new network's module knows its encoding, and so does its run.
    run, options = runs[0], {**NAMES, "samples": 2000}
    by_module = ruler_dist.estimate(table, model=run.model, **options)
    assert by_module.unfairness == ruler_dist.estimate(table, model=run, **options).unfairness
    predicted = run.predict(table.drop_columns("approved"))["prediction"]
    assert by_module.accuracy == np.mean(np.array(predicted) == np.array(table["approved"]))


@pytest.mark.slow
def test_skewed_amounts_are_learnt():
    rng = np.random.default_rng(0)
    amount = rng.lognormal(7, 3, 4000)
    frame = pd.DataFrame({"amount": amount, "sex": rng.choice(["F", "M"], 4000)})
    frame["approved"] = (amount > 300) & (amount < 10_000)
    after = ruler_dist.repair(frame, label="approved", sensitive="sex", samples=2000).report.after
    assert after.accuracy > 0.95


def test_an_unmet_gate_is_reported_and_not_raised(numeric):
    run = ruler_dist.repair(numeric, **NAMES, **QUICK, threshold=1e-30, warmup={"max_epochs": 1})
    assert not run.report.passed


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (loans_table(), {"model": networks.Plain(5)}, "'sex' holds string.*Declare"),
        (loans_table(), {"epoch": 3}, "Did you mean 'epochs'"),
        (loans_table(), {"eta": 2}, "repair.eta"),
        (loans_table(), {"workers": -1}, "workers"),
        (pd.DataFrame({"sex": [1, "a"]}), {}, "one type to a column"),
        (np.ones((3, 3, 3)), {}, "images, which have no sensitive attribute"),
        (pa.table({"sex": [1]}), {}, "no column 'approved'"),
    ],
)
def test_bad_input_raises(data, options, cause):
    with pytest.raises(ruler_dist.InputError, match=cause):
        ruler_dist.repair(data, **NAMES, **options)


def test_a_callers_low_precision_neither_reaches_the_model_nor_is_lost():
    seen = set()

    class Watching(torch.nn.Linear):
        def forward(self, rows):
            if type(rows) is torch.Tensor and len(rows) > 2000:  # Only the counting takes so many.
                seen.add(torch.backends.cuda.matmul.fp32_precision)
            return super().forward(rows.sin())

    table = pd.DataFrame({"sex": [0, 1] * 50, "hours": range(100)})
    torch.set_float32_matmul_precision("high")
    try:
        ruler_dist.estimate(table, model=Watching(2, 2), sensitive=["sex"], engine="torch")
        assert torch.get_float32_matmul_precision() == "high"
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {"ieee"}
