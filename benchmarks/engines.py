"""The fused engine against the torch engine as the network grows, and which is chosen."""

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks import paper
from benchmarks.tables import print_table
from benchmarks.timing import one_core, race, timed
from ruler_dist.config.schema import Feature
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.encoding import Encoding, fit_encoding
from ruler_dist.engines.ascent import Budget, ascend
from ruler_dist.engines.networks.mlp import MLP, new_state
from ruler_dist.engines.objectives import Adam, Batches, Objective
from ruler_dist.engines.placement import BackendOptions, build_replica, place
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.measure.individual.counts import Draws
from ruler_dist.models.torch.stack import Stack

HIDDEN = [(24, 16, 16), (216, 216, 216), (360, 360, 360), (700, 700, 700)]
BATCH = 128


def as_categories(features):
    return {
        name: Feature(type="category", values=tuple(range(each.max + 1))) if each.min == 0 else each
        for name, each in features.items()
    }


def compare(config, training, hidden):
    widths = (Encoding.of(config.features).width, *hidden, 2)
    state = new_state(widths, seeded(0, "network"))
    stack = MLP.of(state, widths[0], "The network")
    scale = max(1, 1_000_000 // stack.weights)
    rows = training[: min(200, 8 * scale) * BATCH]
    starts = np.arange(0, len(rows) + 1, BATCH)
    batches = Batches(
        rows.features,
        rows.labels[:, None].astype(np.float32),
        np.full(len(rows), 1 / BATCH, np.float32),
        starts,
        0 * starts[1:],
    )

    def works(engine):
        replica = build_replica(
            LoadedModel.of(config, Stack(stack, state), BackendOptions(engine, "cpu")).spec
        )
        replica.load(state)
        replica.start_training(Objective(), Adam(5e-4), {})
        return [
            lambda: Draws(seeded(0, "measure"), 0, min(30_000, 512 * scale))(replica),
            lambda: [ascend(replica, rows[at : at + 512], Budget(10, 1)) for at in starts[:-1:8]],
            lambda: replica.train(batches, 1e-4),
        ]

    ours, theirs = works("fused"), works("torch")
    chosen = place(BackendOptions(device="cpu"), stack).engine
    times = [race(timed(own), timed(other)) for own, other in zip(ours, theirs, strict=True)]
    return [
        f"{stack.weights:,}",
        widths[0],
        chosen,
        *(f"{other / own:.2f}" for own, other in times),
    ]


def main():
    torch.set_num_threads(1)
    adult = paper.config_of("adult")
    training, lines = paper.training_rows(adult), []
    with one_core():
        for hidden in HIDDEN:
            for features in (adult.features, as_categories(adult.features)):
                config = replace(adult, features=fit_encoding(features, training.features))
                lines.append(compare(config, training, hidden))
    header = ["Weights", "Inputs", "`auto` takes", "Estimate", "Search", "Training"]
    print_table("How many times as fast fused is as torch, on one core", header, lines)


if __name__ == "__main__":
    main()
