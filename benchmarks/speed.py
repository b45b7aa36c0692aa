"""The fused engine against plain torch, side by side on one core, with the Adult network."""

import argparse
import itertools
import os
import statistics
import time

import numpy as np
import torch
from torch.nn import functional

from benchmarks import paper
from benchmarks.tables import print_table
from ruler_dist.cluster.resources import Resources
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.estimate import Request, estimate
from ruler_dist.jobs.subject import Subject
from ruler_dist.models.engine import Adam, Batches
from ruler_dist.models.replica import Choice, Replica
from ruler_dist.progress import Progress
from ruler_dist.randomness import seeded

BATCH, STEPS, DRAWS, REPEATS = 128, 240, 200_000, 5


def race(ours, theirs):
    """Each one's median seconds. They take turns, after a first call that compiles."""
    times = [[seconds(ours), seconds(theirs)] for _ in range(REPEATS + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def training_step(config, device):
    subject = Subject.load(Brief(config), Choice(device=device), Progress())
    rows = paper.training_rows(config)[: BATCH * STEPS]
    weights = np.full(len(rows), 1 / BATCH, np.float32)
    starts = np.arange(STEPS + 1) * BATCH
    batches = Batches(rows.features, rows.labels, weights, starts, np.zeros(STEPS, np.int64))
    engine = Replica(subject.blueprint).engine
    engine.load(subject.state)
    engine.start_training(Adam(5e-4), {})

    model = paper.torch_model(config).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3, weight_decay=5e-4)
    inputs = torch.tensor(rows.features, device=device).split(BATCH)
    labels = torch.tensor(rows.labels, device=device).float()[:, None].split(BATCH)

    def eager():
        total = 0
        for x, y in zip(inputs, labels, strict=True):
            optimiser.zero_grad()
            loss = functional.binary_cross_entropy_with_logits(model(x), y)
            loss.backward()
            optimiser.step()
            total += loss.detach()
        return total.item()

    np.testing.assert_allclose(engine.train(batches, 3e-3), eager(), rtol=0.01)
    ours, theirs = race(lambda: engine.train(batches, 3e-3), eager)
    shown = (f"{1e6 * total / STEPS:.1f} µs" for total in (ours, theirs))
    return [f"Training step, {BATCH} rows", *shown, f"{theirs / ours:.1f}"]


def domain_estimate(config, device):
    """Our time is the whole job's, draws included. Torch is given the same draws ready made."""
    variants = Subject.load(Brief(config), Choice(device=device), Progress()).blueprint.variants
    draws = torch.tensor(variants.domain.draw(seeded(0, "measure"), 0, DRAWS), device=device)
    layers = [(each.weight, each.bias) for each in paper.torch_model(config).to(device)[::2]]
    columns = list(variants.sensitive)
    grids = [variants.domain.axes[column].grid().tolist() for column in columns]
    combinations = torch.tensor(list(itertools.product(*grids)), device=device)
    lowest = combinations[0]

    @torch.inference_mode()
    def plain(rows, batch):
        counts = torch.zeros(len(columns) + 1, dtype=torch.int64, device=device)
        for chunk in rows.split(batch):
            x = chunk[:, None].repeat(1, len(combinations), 1)
            x[:, :, columns] = combinations
            for weight, bias in layers[:-1]:
                x = functional.linear(x, weight, bias).relu_()
            answers = (functional.linear(x, *layers[-1]) > 0).view(-1, *map(len, grids))
            own = (chunk[:, columns] - lowest).long().unbind(1)
            row = torch.arange(len(chunk), device=device)
            # Each attribute alone is a line through the grid of answers: no second forward pass.
            lines = [answers[row, *own[:i], :, *own[i + 1 :]] for i in range(len(columns))]
            for i, seen in enumerate([*lines, answers.flatten(1)]):
                counts[i] += (seen.any(1) & ~seen.all(1)).sum()
        return counts.tolist()

    def ours():
        measured = estimate(Brief(config), Request("domain"), Resources(device=device), Progress())
        return [entry.count for entry in measured.unfairness]

    def trial(batch):
        return min(seconds(lambda: plain(draws[:32_768], batch)) for _ in range(2))

    best = min((2**power for power in range(5, 16)), key=trial)
    np.testing.assert_allclose(ours(), plain(draws, best), atol=5)
    our_time, their_time = race(ours, lambda: plain(draws, best))
    work = f"Estimate, {DRAWS:,} draws (torch's best batch: {best} draws)"
    return [work, f"{our_time:.2f} s", f"{their_time:.2f} s", f"{their_time / our_time:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    config = paper.config_of("adult", {"estimate.samples": DRAWS})
    rows = [training_step(config, device), domain_estimate(config, device)]
    header = ["Work", "ruler-dist", "Plain torch", "Ratio"]
    print_table(f"On {device}, the median of {REPEATS}", header, rows)


if __name__ == "__main__":
    main()
