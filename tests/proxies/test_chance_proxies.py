"""Among many features and few rows, some go with the attribute by chance. They are no proxies."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier

import ruler_dist


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_model_that_learnt_noise_by_heart_is_neither_accused_nor_corrected(seed):
    rng, rows = np.random.default_rng(seed), 2000
    table = pd.DataFrame(rng.integers(5, size=(rows, 100))).add_prefix("noise")
    table = table.assign(sex=rng.integers(2, size=rows), merit=rng.normal(size=rows))
    labels = table.merit + table.sex + rng.normal(size=rows) > 0.5
    model = LGBMClassifier(verbose=-1, n_jobs=1).fit(table, labels)
    asked = {"label": "y", "sensitive": "sex", "samples": 100}
    report = ruler_dist.repair(table.assign(y=labels), model=model, **asked).report
    (gap,) = report.before.gaps
    assert gap.proxy_low < 0 < gap.proxy_high
    assert report.changes.needless == 0
    (unmet,) = [gate for gate in report.gates if gate.status != "pass"]
    assert (unmet.status, "not trained on" in unmet.message) == ("inconclusive", True)
