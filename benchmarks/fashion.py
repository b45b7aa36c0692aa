"""Fair Robust Learning on Fashion-MNIST, beside a control that trains as long without multipliers.

It reads the files of Debian's dataset-fashion-mnist. ``tuning`` never sees the test file.
"""

import gzip
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

import ruler_dist
from benchmarks.tables import print_table, spread
from benchmarks.timing import chosen

FILES = Path("/usr/share/datasets/fashion-mnist")
CLASSES = (
    "T-shirt",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Boot",
)
TRAINING, VALIDATION, TEST = 10_000, 2000, 5000
RADIUS, STEPS, BETA, PRETRAINING, EPOCHS, SEEDS = 0.1, 10, 1.5, 4, 8, 3
CONTROL = {"mode": "reweight", "alpha1": 0, "alpha2": 0}
TRIED = {
    "`reweight`": {"mode": "reweight"},
    "`both`": {"mode": "both"},
    "`both`, half the steps": {"mode": "both", "alpha1": 0.025, "alpha2": 0.05},
}
BEST = "`both`, half the steps"  # By ``tuning``.


def images(part, start, count):
    def read(name, header):
        return np.frombuffer(gzip.decompress((FILES / name).read_bytes()), np.uint8, offset=header)

    x = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)[start : start + count]
    y = read(f"{part}-labels-idx1-ubyte.gz", 8)[start : start + count]
    return x / np.float32(255), y.astype(np.int64)


def network(seed):
    torch.manual_seed(seed)
    convolutions = nn.Conv2d(1, 16, 4, 2), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()
    top = nn.Linear(800, 100), nn.ReLU(), nn.Linear(100, 10)
    return nn.Sequential(*convolutions, nn.Flatten(), *top)


def repair(model, test, seed, frl, epochs=EPOCHS):
    return ruler_dist.repair(
        images("train", 0, TRAINING),
        validation=images("train", TRAINING, VALIDATION),
        test=test,
        model=model,
        frl={"epsilon": RADIUS, "attack_steps": STEPS, "beta": BETA, **frl},
        epochs=epochs,
        seed=seed,
        threads=1,
    )


def runs(seed, test, settings):
    """The control's report, then one for each setting, all from one pre-trained network."""
    model = network(seed)
    control = repair(model, test, seed, CONTROL | {"pretrain_epochs": PRETRAINING})
    model.load_state_dict(load_file(control.path / "pretrained.safetensors"))
    others = [repair(model, test, seed, each | {"pretrain_epochs": 0}) for each in settings]
    return [each.report for each in (control, *others)]


def errors(measurements):
    by_class = [
        np.array([[getattr(each, kind) for each in one.classes] for one in measurements])
        for kind in ("natural_error", "robust_error")
    ]
    return [spread(of(each, axis=1)) for of in (np.mean, np.max) for each in by_class]


def excess(reports):
    """How much larger tau would have to be for the kept epoch to meet the constraints."""
    gates = (gate for each in reports for gate in each.gates if gate.name == "class_constraints")
    return spread(gate.value for gate in gates)


def print_errors(title, reports):
    header = ["", "Mean natural", "Mean robust", "Worst natural", "Worst robust", "Beyond tau"]
    rows = [["Pre-trained", *errors([each.before for each in reports["Control"]]), ""]]
    rows += [[name, *errors([e.after for e in own]), excess(own)] for name, own in reports.items()]
    print_table(title, header, rows)


def tuning():
    reports = runs(100, images("train", TRAINING + VALIDATION, VALIDATION), TRIED.values())
    names = "Control", *TRIED
    print_errors("On other rows", {n: [each] for n, each in zip(names, reports, strict=True)})


def on_test_images(seed):
    return runs(seed, images("t10k", 0, TEST), [{}, TRIED[BEST]])


def results():
    with ProcessPoolExecutor(SEEDS) as pool:
        control, frl, best = zip(*pool.map(on_test_images, range(SEEDS)), strict=True)
    reports = {"Control": control, "`frl`": frl}
    print_errors("Fashion-MNIST", reports | {BEST: best})
    draw(reports, Path(__file__).parents[1] / "docs" / "fashion.svg")


def draw(reports, path):
    """Each class's robust error as a pair of bars."""
    shapes = ['<rect width="640" height="250" fill="white"/>']
    for side, (name, colour) in enumerate(zip(reports, ("#c2571a", "#1769aa"), strict=True)):
        label = f"Robust error, {name.strip('`').lower()}"
        shapes.append(f'<text x="{20 + 160 * side}" y="18" fill="{colour}">{label}</text>')
        for index in range(len(CLASSES)):
            error = statistics.mean(e.after.classes[index].robust_error for e in reports[name])
            x, height = 20 + 61 * index + 25 * side, round(180 * error)
            place = f'x="{x}" y="{225 - height}" width="23" height="{height}"'
            shapes.append(f'<rect {place} fill="{colour}"/>')
            shapes.append(f'<text x="{x + 4}" y="{221 - height}">{100 * error:.0f}</text>')
    shapes += [f'<text x="{20 + 61 * n}" y="242">{name}</text>' for n, name in enumerate(CLASSES)]
    opening = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 250" font-family="sans-serif"'
    path.write_text("\n".join([f'<svg {opening} font-size="12">', *shapes, "</svg>\n"]))


def plain_epoch(model, x, y):
    """TRADES as it is usually written, and then the attack on the validation rows."""

    def attacked(rows):
        with torch.no_grad():
            own = model(rows).argmax(1)
        low, high, points = (rows - RADIUS).clamp(0, 1), (rows + RADIUS).clamp(0, 1), rows
        for _ in range(STEPS):
            points = points.detach().requires_grad_()
            (slope,) = torch.autograd.grad(functional.cross_entropy(model(points), own), points)
            points = (points.detach() + 2.5 * RADIUS / STEPS * slope.sign()).clamp(low, high)
        return points

    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for batch in torch.randperm(TRAINING).split(128):
        clean, moved = (model(each).log_softmax(1) for each in (x[batch], attacked(x[batch])))
        divergence = functional.kl_div(moved, clean, reduction="batchmean", log_target=True)
        optimiser.zero_grad()
        (functional.nll_loss(clean, y[batch]) + BETA * divergence).backward()
        optimiser.step()
    for rows in x[TRAINING:].split(128):
        model(attacked(rows))


def epoch():
    torch.set_num_threads(1)
    x, y = map(torch.tensor, images("train", 0, TRAINING + VALIDATION))
    model, plain = network(0), []
    for _ in range(3):
        start = time.perf_counter()
        plain_epoch(model, x, y)
        plain.append(time.perf_counter() - start)
    run = repair(model, images("t10k", 0, 200), 0, {"pretrain_epochs": 0}, epochs=3)
    ours = statistics.median(TRAINING / line.rows_per_second for line in run.history)
    print(f"An epoch: {ours:.1f} s, and {statistics.median(plain):.1f} s in plain torch")


if __name__ == "__main__":
    for part in chosen(__doc__, [results, epoch, tuning]).rows:
        part()
