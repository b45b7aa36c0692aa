"""inFairness's SenSeI on the published Adult model, measured by ruler-dist."""

import tempfile
from pathlib import Path

import torch
from inFairness import distances, fairalgo

from benchmarks import paper
from ruler_dist.core.progress import Progress
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.weights import save_state
from ruler_dist.jobs.estimate.run import EstimateOptions, estimate
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.runtime.resources import Resources

# (rho, eps): the weight of the fairness term, and the budget of the fair distance.
SETTINGS = [(1.0, 0.01), (1.0, 0.1), (5.0, 0.01), (5.0, 0.1)]


def run_all(pool, seeds):
    """The setting that is fairest on validation rows, and its test measurement for each seed.

    A setting that costs over two points of accuracy, against the best of them, is passed over.
    """
    first = list(pool.map(train, SETTINGS, [0] * len(SETTINGS)))
    scores = [_measure(state, 0, paper.on_validation("adult")) for state in first]
    floor = max(score.accuracy for score in scores) - 0.02
    best = min(
        (place for place, score in enumerate(scores) if score.accuracy >= floor),
        key=lambda place: scores[place].entries("data")[-1].rate,
    )
    states = [first[best], *pool.map(train, [SETTINGS[best]] * seeds, range(1, seeds))]
    return SETTINGS[best], [_measure(state, seed, {}) for seed, state in enumerate(states)]


def train(setting, seed):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    config = paper.config_of("adult")
    model, rows = paper.torch_model(config), paper.training_rows(config)
    features, labels = torch.tensor(rows.features), torch.tensor(rows.labels).float()[:, None]
    between_rows = distances.ProtectedEuclideanDistance()
    sensitive = [list(config.features).index(name) for name in config.data.sensitive]
    between_rows.fit(sensitive, len(config.features))
    between_outputs = distances.SquaredEuclideanDistance()
    between_outputs.fit(num_dims=1)
    loss = torch.nn.BCEWithLogitsLoss()
    sensei = fairalgo.SenSeI(model, between_rows, between_outputs, loss, *setting, 20, 0.1)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(10):
        for batch in torch.randperm(len(labels)).split(128):
            optimiser.zero_grad()
            sensei(features[batch], labels[batch]).loss.backward()
            optimiser.step()
    return {key: value.numpy() for key, value in model.state_dict().items()}


def _measure(state, seed, overrides):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "sensei.safetensors")
        save_state(state, Location(path))
        config = paper.config_of("adult", {**overrides, "model.weights": str(path)})
        return estimate(
            JobContext.of(config), EstimateOptions(seed=seed), Resources(device="cpu"), Progress()
        )
