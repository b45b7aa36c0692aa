"""Other tools' decisions for a world's test rows."""

import numpy as np
import pandas as pd
from fairlearn.preprocessing import CorrelationRemover
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from lightgbm import LGBMClassifier
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.known_worlds import standard


def _matrices(world):
    """For a logistic regression, which has the true form of most of these worlds' labels."""
    both = pd.get_dummies(pd.concat([world.train, world.test])[world.inputs], dtype=float)
    for name in {"duration", "balance"} & {*both}:
        both[name] = np.sign(both[name]) * np.log1p(both[name].abs())
    numbers = [name for name in both if both[name].nunique() > 2]
    both[numbers] = standard(both[numbers])
    return both[: len(world.train)].to_numpy(), both[len(world.train) :].to_numpy()


def correlation_remover(world):
    """It needs each person's attribute to decide."""
    train, test = (
        np.column_stack([rows.group == "favoured", matrix])
        for rows, matrix in zip((world.train, world.test), _matrices(world), strict=True)
    )
    remover = CorrelationRemover(sensitive_feature_ids=[0]).fit(train)
    model = LogisticRegression(max_iter=1000).fit(remover.transform(train), world.train.y)
    return model.predict(remover.transform(test))


def exponentiated_gradient(world):
    train, test = _matrices(world)
    # With a column for each postcode, a sparse matrix is many times as quick.
    step = FunctionTransformer(csr_array if train.shape[1] > 100 else None)
    reduction = ExponentiatedGradient(
        make_pipeline(step, LogisticRegression(max_iter=1000)),
        DemographicParity(),
        sample_weight_name="logisticregression__sample_weight",
    )
    reduction.fit(train, world.train.y, sensitive_features=world.train.group)
    return reduction.predict(test, random_state=world.seed)


def oxonfair(world):
    """Demographic parity within a point, for LightGBM, with groups that another one infers."""
    from oxonfair import FairPredictor, group_metrics

    fitted, held = (
        world.train[: len(world.train) * 3 // 4],
        world.train[len(world.train) * 3 // 4 :],
    )
    scores, groups = (
        LGBMClassifier(verbose=-1, n_jobs=1).fit(fitted[world.inputs], fitted[target])
        for target in ("y", "group")
    )
    data = {
        "data": held[world.inputs],
        "target": held.y.to_numpy(),
        "groups": held.group.to_numpy(),
    }
    predictor = FairPredictor(scores, data, inferred_groups=groups)
    predictor.fit(group_metrics.accuracy, group_metrics.demographic_parity, 0.01)
    return np.asarray(predictor.predict({"data": world.test[world.inputs]}))


RIVALS = {
    "`CorrelationRemover`": correlation_remover,
    "`ExponentiatedGradient`": exponentiated_gradient,
    "OxonFair": oxonfair,
}
