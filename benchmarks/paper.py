"""The paper's data, and repairs on it. docs/results.md says where the files come from."""

import inspect
import os
import statistics
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from ruler_dist.config.files import load_config
from ruler_dist.core.progress import Progress
from ruler_dist.core.storage import Location
from ruler_dist.data.reader import Reader
from ruler_dist.data.splits import Catalog
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.networks.mlp import MLP
from ruler_dist.engines.networks.weights import load_state
from ruler_dist.engines.placement import BackendOptions, build_replica
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.jobs.repair.run import repair
from ruler_dist.runs.ownership import claim_run
from ruler_dist.runtime.resources import Resources

PLUS = {"repair.method": "ruler-plus"}


def shared(*names):
    path = Path(os.environ.get("RULER_DATA", "../shared/data"), *names).resolve()
    if not path.exists():
        print(f"Skipped: there is no {path}. Set RULER_DATA.")
        sys.exit()
    return path


def folder(dataset):
    return shared("paper", dataset)


def published(dataset):
    """The path of the published model, or None."""
    path = folder(dataset) / "original.safetensors"
    return str(path) if path.exists() else None


def config_of(dataset, overrides=None):
    """The rows are public, so no small group is left out of the figures."""
    settings = {"model.weights": published(dataset), "model.activation": "relu"}
    settings |= {"report.min_group_rows": 1, **(overrides or {})}
    return load_config(folder(dataset) / "config.toml", settings)


def on_validation(dataset):
    """Overrides under which a report measures the validation rows, and test rows go unread."""
    return {"data.test": str(folder(dataset) / "validation.parquet"), "estimate.samples": 200_000}


def training_rows(config, split="train"):
    reader = Reader(Domain(config.features), config.data.label, (0, 1))
    parts = Catalog(config.data).select(split, 0).parts(reader)
    return Rows.join([rows for part in parts for rows in part])


def replica_of(config, engine="auto", device="cpu"):
    loaded = LoadedModel.load(JobContext.of(config), BackendOptions(engine, device), Progress())
    replica = build_replica(loaded.spec)
    replica.load(loaded.state)
    return replica


def torch_model(config):
    state = load_state(Location(config.model.weights))
    modules = []
    for layer in MLP.of(state, len(config.features), "The published model").layers:
        modules += [nn.Linear(layer.inputs, layer.outputs), nn.ReLU()]
    model = nn.Sequential(*modules[:-1])
    model.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    return model


@contextmanager
def trained(kind):
    """One of the ``networks``, trained on Adult, with the overrides that name it."""
    torch.manual_seed(0)
    model, rows = kind(), training_rows(config_of("adult"))
    features, labels = torch.tensor(rows.features), torch.tensor(rows.labels).float()
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for batch in torch.cat([torch.randperm(len(labels)) for _ in range(3)]).split(256):
        optimiser.zero_grad()
        nn.BCEWithLogitsLoss()(model(features[batch])[:, 0], labels[batch]).backward()
        optimiser.step()
    with tempfile.TemporaryDirectory() as scratch:
        torch.save(model.state_dict(), weights := f"{scratch}/weights.pt")
        code = f"{inspect.getfile(kind)}:{kind.__name__}"
        yield model.eval(), {"model.model": code, "model.weights": weights}


def adult_command(name, *options):
    program = Path(sys.executable).with_name("ruler-dist")
    source = folder("adult") / "config.toml", "--weights", published("adult"), "--activation=relu"
    return [*map(str, (program, name, *source, "--device=cpu", *options))]


@dataclass
class Trial:
    dataset: str
    overrides: dict = field(default_factory=dict)
    resources: Resources = field(default_factory=lambda: Resources(device="cpu", threads=1))

    def run(self, seed):
        with self.finished(seed) as run:
            return run.read_report()

    @contextmanager
    def finished(self, seed=0):
        """The run's folder, while it lasts."""
        config = config_of(self.dataset, {**self.overrides, "repair.seed": seed})
        with tempfile.TemporaryDirectory() as scratch, claim_run(Path(scratch)) as run:
            repair(JobContext.of(config), run, self.resources, Progress())
            yield run


def run_all(pool, trials, seeds):
    """Each trial's reports for seeds 0 and up, under the trial's key."""
    futures = {
        key: [pool.submit(trial.run, seed) for seed in range(seeds)]
        for key, trial in trials.items()
    }
    return {key: [future.result() for future in each] for key, each in futures.items()}


def epoch_seconds(resources, overrides, epochs=4):
    """The median epoch of a real repair, with its validation, but for the first and the last."""
    overrides = {"repair.epochs": epochs, "estimate.samples": 1000, **overrides}
    with Trial("adult", overrides, resources).finished() as run:
        rows, lines = run.read_report().rows["train"], run.read_history()[-epochs:]
    return statistics.median(rows / each.rows_per_second for each in lines[1:-1])
