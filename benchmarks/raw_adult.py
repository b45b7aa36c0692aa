"""Raw Adult with its real ages, and a network with hidden layers of 64 and 32 on one-hot input."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save_file
from torch import nn

from benchmarks import paper
from benchmarks.raw_files import ADULT
from ruler_dist.config.parsing import parse_config
from ruler_dist.domain.encoding import Encoding

_FOLDER = tempfile.TemporaryDirectory()


class RawAdult(NamedTuple):
    """The ``tables`` of its config, its trained ``model``, and the file's ``rows`` as numbers."""

    tables: dict
    model: nn.Module
    rows: np.ndarray

    def config(self, draws=1000, copies=1):
        """Its test rows are the file's, ``copies`` times over."""
        file = Path(_FOLDER.name, f"{copies}.parquet")
        pd.concat([table()] * copies).to_parquet(file)
        data = self.tables["data"] | {"test": str(file)}
        return parse_config(self.tables | {"data": data, "estimate": {"samples": draws}})


@functools.cache
def table():
    file = paper.shared("raw", "adult.data")
    return pd.read_csv(file, names=ADULT.split(","), skipinitialspace=True).replace("?", "Other")


def _feature(column):
    if not pd.api.types.is_numeric_dtype(column):
        return {"type": "category", "values": sorted(set(column)), "encode": "onehot"}
    scores = {"mean": float(column.mean()), "scale": float(column.std())}
    return {"type": "integer", "min": int(column.min()), "max": int(column.max()), **scores}


@functools.cache
def trained():
    frame = table().copy()
    labels = torch.tensor((frame.pop("income") == ">50K").to_numpy()).float()
    weights = str(Path(_FOLDER.name, "weights.safetensors"))
    tables = {
        "data": {"label": "income", "classes": ["<=50K", ">50K"]},
        "features": {name: _feature(column) for name, column in frame.items()},
        "linked": [],
        "model": {"weights": weights, "activation": "relu"},
    }
    tables["data"]["sensitive"] = ["age", "race", "sex"]
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].astype("category").cat.codes
    rows = frame.to_numpy("float32")
    inputs = torch.tensor(Encoding.of(parse_config(tables).features).encode(rows))

    torch.manual_seed(0)
    layers = nn.Linear(inputs.shape[1], 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU()
    model = nn.Sequential(*layers, nn.Linear(32, 1))
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    for batch in torch.cat([torch.randperm(len(labels)) for _ in range(10)]).split(256):
        optimiser.zero_grad()
        nn.BCEWithLogitsLoss()(model(inputs[batch])[:, 0], labels[batch]).backward()
        optimiser.step()
    save_file(model.state_dict(), weights)
    return RawAdult(tables, model.eval(), rows)
