"""Models that someone else has trained in a world, with or without the attribute."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from torch import nn

from ruler_dist.config.parsing import parse_config
from ruler_dist.domain.encoding import Encoding


class Trained(NamedTuple):
    """The ``settings`` that give it to ruler-dist, and its own way to ``predict`` a frame."""

    settings: dict
    predict: Callable


def _lesson(world):
    """The labels and their weights."""
    if world.is_claims:
        return world.train.y / world.train.exposure, world.train.exposure
    return world.train.y, pd.Series(np.ones(len(world.train)))


def lightgbm(world, columns):
    quiet = {"verbose": -1, "n_jobs": 1, "random_state": world.seed}
    model = (
        LGBMRegressor(objective="poisson", **quiet) if world.is_claims else LGBMClassifier(**quiet)
    )
    labels, weights = _lesson(world)
    model.fit(world.train[columns], labels, sample_weight=weights)
    return Trained({"model": model}, lambda rows: model.predict(rows[columns]))


def forest(world, columns):
    kind = RandomForestRegressor if world.is_claims else RandomForestClassifier
    trees = kind(40, min_samples_leaf=30, max_features="sqrt", random_state=world.seed)
    categories = make_column_selector(dtype_include="category")
    encoder = TargetEncoder(target_type="continuous")
    model = make_pipeline(
        make_column_transformer((encoder, categories), remainder="passthrough"), trees
    )
    labels, weights = _lesson(world)
    np.random.seed(world.seed)  # For the encoder's folds.
    model.fit(world.train[columns], labels, **{f"{kind.__name__.lower()}__sample_weight": weights})
    return Trained({"model": model}, lambda rows: model.predict(rows[columns]))


def network(world, columns):
    """Hidden layers of 32 and 16, on standard scores and one-hot categories."""
    both, features = pd.concat([world.train, world.test]), {}
    for name in (*world.inputs, "group"):
        column = both[name]
        if column.dtype == "category":
            features[name] = {
                "type": "category",
                "values": [*column.cat.categories],
                "encode": "onehot",
            }
        else:
            scores = {"mean": float(column.mean()), "scale": float(column.std())}
            features[name] = {
                "type": "real",
                "min": float(column.min()),
                "max": float(column.max()),
                **scores,
            }
        if name not in columns:
            features[name]["input"] = False
    encoding = Encoding.of(parse_config({"data": {}, "features": features}).features)

    def encoded(rows):
        numbers = [rows[n].cat.codes if "values" in features[n] else rows[n] for n in features]
        return torch.tensor(encoding.encode(np.column_stack(numbers).astype(np.float32)))

    torch.set_num_threads(1)
    torch.manual_seed(world.seed)
    layers = (
        nn.Linear(encoding.width, 32),
        nn.ReLU(),
        nn.Linear(32, 16),
        nn.ReLU(),
        nn.Linear(16, 1),
    )
    model, inputs = nn.Sequential(*layers), encoded(world.train)
    labels, weights = (torch.tensor(each.to_numpy("float32")) for each in _lesson(world))
    loss = (nn.PoissonNLLLoss if world.is_claims else nn.BCEWithLogitsLoss)(reduction="none")
    optimiser = torch.optim.Adam(model.parameters(), 3e-3, weight_decay=1e-4, fused=True)
    for batch in torch.cat([torch.randperm(len(labels)) for _ in range(6)]).split(256):
        optimiser.zero_grad()
        (loss(model(inputs[batch])[:, 0], labels[batch]) * weights[batch]).mean().backward()
        optimiser.step()

    @torch.no_grad()
    def predict(rows):
        outputs = model(encoded(rows))[:, 0].numpy()
        return np.exp(outputs) if world.is_claims else 1 * (outputs > 0)

    settings = {"model": model.eval(), "features": features}
    return Trained(settings | ({"output": "log"} if world.is_claims else {}), predict)


#: Each with whether it has the attribute as an input.
MODELS = {
    "Network": (network, True),
    "Network without": (network, False),
    "LightGBM": (lightgbm, True),
    "LightGBM without": (lightgbm, False),
    "Forest": (forest, True),
}


def trained(world, name):
    make, has_attribute = MODELS[name]
    return make(world, [*world.inputs, "group"] if has_attribute else world.inputs)
