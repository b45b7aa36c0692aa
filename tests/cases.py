"""Seeded random configs, models and rows, and a plain statement of what a model does."""

import itertools
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from ruler_dist.config.parsing import parse_config
from ruler_dist.config.resolved import resolve
from ruler_dist.config.schema import Config
from ruler_dist.data.stats import SplitStats
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.rows import Flaws, Rows
from ruler_dist.engines.networks.mlp import MLP
from ruler_dist.engines.placement import BackendOptions, build_replica
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.models.torch.stack import Stack
from ruler_dist.repairs.methods import METHODS
from ruler_dist.repairs.training.method import Situation
from ruler_dist.runs.folder import RunFolder

COMMAND = str(Path(sys.executable).with_name("ruler-dist"))
QUICK = (
    "--method=ruler-plus",
    "--epochs",
    "3",
    "--samples",
    "2000",
    "--set",
    "warmup.max_epochs=20",
)


@dataclass
class Case:
    config: Config
    state: dict
    rows: Rows

    def spec(self, engine="fused", device="cpu"):
        stack = MLP.of(self.state, Encoding.of(self.config.features).width, "The case")
        return LoadedModel.of(
            self.config, Stack(stack, self.state), BackendOptions(engine, device)
        ).spec

    def replica(self, engine="fused", device="cpu"):
        replica = build_replica(self.spec(engine, device))
        replica.load(self.state)
        return replica


def random_case(seed, rows=150):
    """Every kind of feature, in a random order, under a network of awkward widths."""
    rng = np.random.default_rng(seed)
    onehot = [{}, {"encode": "onehot"}, {"encode": "onehot", "drop": "b"}]
    features = {
        "count": {"type": "integer", "min": -2, "max": 3},
        "age": {"type": "integer", "min": 20, "max": 60, "step": 10, "mean": 40, "scale": 12.5},
        "amount": {"type": "real", "min": 0, "max": 1.5, "step": 0.25, "scale": 0.5},
        "group": {"type": "category", "values": ["a", "b", "c"], **onehot[seed % 3]},
        "role": {"type": "category", "values": ["a", "b", "c", "d"], **onehot[seed // 3 % 3]},
        "flag": {"type": "integer", "min": 0, "max": 1},
    }
    if seed % 3 == 1:
        features["count"]["transform"] = features["amount"]["transform"] = "log1p"
    if seed in (7, 15, 19):
        features["count"]["only"] = [-2, 1, 3]
    if seed in (6, 7, 22):
        features["amount"]["grid"] = [0, 0.1, 0.4, 1.5]
        features["role"]["reserved"] = ["a"]
    if seed in (5, 11, 16, 18):
        features["group"]["reserved"] = ["b"]
    sensitive = [["group"], ["age", "group"], ["flag", "amount", "group"], ["count", "flag"]]
    tables = {
        "data": {"sensitive": sensitive[seed % 4]},
        "features": {name: features[name] for name in rng.permutation(list(features)).tolist()},
    }
    if seed % 5 < 2:
        link = ("group", {"a": "d", "c": "b"}) if seed % 4 < 3 else ("flag", {"0": "a", "1": "c"})
        tables["linked"] = [{"attribute": link[0], "feature": "role", "values": link[1]}]
    outputs = [1, 2, 3, 1, 2, 7, 1][seed % 7]
    if outputs < 3 and seed % 2:
        tables["model"] = {"threshold": 0.4}
    config = parse_config(tables)

    hidden = rng.integers(6, 24, seed % 11 % 4).tolist()
    state = {}
    for depth, (fan_in, fan_out) in enumerate(
        itertools.pairwise([Encoding.of(config.features).width, *hidden, outputs])
    ):
        weight = rng.normal(0, np.sqrt(2 / fan_in), (fan_out, fan_in))
        state[f"{2 * depth}.weight"] = weight.astype(np.float32)
        if (seed + depth) % 6:
            state[f"{2 * depth}.bias"] = rng.normal(0, 0.2, fan_out).astype(np.float32)

    def column(feature):
        if feature.type == "category":
            return rng.integers(len(feature.values), size=rows)
        if feature.type == "integer":
            return rng.integers(feature.min, feature.max + 1, rows)
        return rng.uniform(feature.min, feature.max, rows)

    table = np.stack([column(f) for f in config.features.values()], axis=1).astype(np.float32)
    case = Case(config, state, Rows(table, rng.integers(max(2, outputs), size=rows)))
    # Centre the outputs, so that every case has rows on each side of a boundary.
    last = f"{2 * len(hidden)}.bias"
    state.pop(last, None)
    state[last] = -plain_logits(case, table).mean(axis=0).astype(np.float32)
    return case


def plain_logits(case, rows):
    """The model as the manual describes it, in float64."""
    columns = []
    for feature, values in zip(case.config.features.values(), rows.T, strict=True):
        if feature.encode == "onehot":
            columns += [values == i for i, v in enumerate(feature.values) if v != feature.drop]
        else:
            values = np.sign(values) * np.log1p(abs(values)) if feature.transform else values
            columns.append((values.astype(float) - (feature.mean or 0)) / (feature.scale or 1))
    x = np.stack(columns, axis=1).astype(float)
    for depth in range(sum(key.endswith("weight") for key in case.state)):
        x = np.maximum(x, 0) if depth else x
        x = x @ case.state[f"{2 * depth}.weight"].T + case.state.get(f"{2 * depth}.bias", 0)
    return x


def plain_predictions(case, rows):
    logits = plain_logits(case, rows)
    if logits.shape[1] > 2:
        return logits.argmax(axis=1)
    odds = logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]
    return (1 / (1 + np.exp(-odds)) > (case.config.model.threshold or 0.5)).astype(int)


def plain_variants(config, row, attributes):
    """The row, and each of its variants, one at a time from the definition."""
    names = list(config.features)

    def grid(feature):
        if feature.values:
            return [n for n, v in enumerate(feature.values) if v not in (feature.reserved or ())]
        if feature.only or feature.grid:
            return feature.only or feature.grid
        return np.arange(feature.min, feature.max + 1e-6, feature.step or 1)

    def number(name, value):
        values = config.features[name].values
        return values.index(value) if values else float(value)

    variants = [row]
    for values in itertools.product(*(grid(config.features[name]) for name in attributes)):
        variant = row.copy()
        variant[[names.index(name) for name in attributes]] = values
        for link in config.linked or ():
            table = {
                number(link.attribute, cause): number(link.feature, effect)
                for cause, effect in link.values.items()
            }
            place = names.index(link.feature)
            if link.attribute in attributes and row[place] in table.values():
                variant[place] = table.get(variant[names.index(link.attribute)], row[place])
        variants.append(variant)
    return np.array(variants)


LOANS = """
[data]
train = "loans.parquet"
label = "approved"
sensitive = ["sex", "age"]

[model]
activation = "relu"

[features]
age = { type = "integer", min = 1, max = 4 }
sex = { type = "category", values = ["Female", "Male"] }
income = { type = "real", min = 0, max = 100, step = 5 }
debts = { type = "integer", min = 0, max = 9 }
"""


def loans_table(rows=3000, classes=("no", "yes")):
    rng = np.random.default_rng(0)
    age, man = rng.integers(1, 5, rows), rng.random(rows) < 0.5
    income, debts = rng.uniform(0, 100, rows).round(1), rng.integers(0, 10, rows)
    score = income / 12 - debts / 2 + man + 0.2 * age + rng.normal(0, 0.5, rows)
    cuts = np.quantile(score, np.arange(1, len(classes)) / len(classes))
    return pa.table(
        {
            "id": np.arange(rows),
            "age": age,
            "sex": np.where(man, "Male", "Female"),
            "income": income,
            "debts": debts,
            "approved": np.array(classes)[np.searchsorted(cuts, score)],
        }
    )


def write_loans(folder, table=None):
    table = loans_table() if table is None else table
    pq.write_table(table, folder / "loans.parquet", row_group_size=700)
    (folder / "loans.toml").write_text(LOANS)
    return folder / "loans.toml"


def read_all(selection, reader):
    batches = [rows for part in selection.parts(reader) for rows in part]
    return Rows.join(batches)


def result(folder):
    """All of a run that must not depend on how or where it ran."""
    run = RunFolder(folder)
    report, history = (
        json.loads(run.report.read()),
        map(json.loads, run.history.read().splitlines()),
    )
    epochs = [{**line, "rows_per_second": None} for line in history]
    return run.model.read(), report["before"], report["after"], epochs


def with_cell(table, name, row, value):
    values = table[name].to_pylist()
    values[row] = value
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def write_linear(path, weights, bias):
    """A one-logit linear model."""
    from safetensors.numpy import save_file

    state = {"0.weight": np.array([weights], np.float32), "0.bias": np.array([bias], np.float32)}
    save_file(state, path)
    return path


def method_of(config, counts, **settings):
    """The config's method, with these settings, for training rows with these counts by class."""
    given, rows = replace(config.repair, proxies=False, **settings), int(sum(counts))
    kind = METHODS[given.method or "ruler-plus"]
    given = kind.accept(given, Situation(True, True, (True,)))
    classes = () if config.model.is_regression else tuple(range(len(counts)))
    resolved = resolve(config, kind.resolve(given, rows, 8), classes, rows, 1)
    return kind(resolved, stats_of(counts))


def stats_of(counts):
    sample = Rows.unlabelled(np.zeros((sum(counts), 1)))
    return SplitStats(len(sample), np.array(counts), Flaws(), "", sample)


def counted(measurement):
    """What two files of one model must agree on, though they round their scores differently."""
    entries = [{**each, "score_gap": None} for each in measurement["unfairness"]]
    groups = [
        each | {"score_difference": None, "mean_score": None} for each in measurement["groups"]
    ]
    return entries, measurement["accuracy"], groups


def unsplit(measurement):
    """Without what only a repair finds, the parts of gaps, or only its report holds."""
    parts = dict.fromkeys(("proxy", "proxy_low", "proxy_high", "remaining", "untold"))
    return measurement | {
        "gaps": [gap | parts | {"carriers": []} for gap in measurement["gaps"]],
        "predictability": {},
        "proxy_limit": None,
        "warnings": [],
    }
