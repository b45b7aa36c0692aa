import statistics

import numpy as np
import pytest

from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.models.torch.stack import Stack
from ruler_dist.repairs.training.fusion import Fusion
from ruler_dist.repairs.training.generator import Generator
from ruler_dist.repairs.training.loop import TrainingData, TrainingLoop, TrainState
from ruler_dist.repairs.training.method import RepairRows
from ruler_dist.repairs.training.trainer import Trainer
from ruler_dist.repairs.training.validation import ValidationSet, Validator
from ruler_dist.runtime.cluster import InProcess
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources
from tests.cases import Case, method_of, plain_logits, random_case


class Recorder(InProcess):
    """Keeps each call's method, arguments and result."""

    def __init__(self):
        self.calls = []

    def spawn(self, kind, needs):
        actor = super().spawn(kind, needs)
        call = actor.call

        def recorded(method, *args):
            result = call(method, *args)
            self.calls.append((method, [self.get(each) for each in args], self.get(result)))
            return result

        actor.call = recorded
        return actor

    def of(self, *methods):
        return [(args, result) for method, args, result in self.calls if method in methods]


class Watcher:
    """A callback that keeps everything."""

    def __init__(self):
        self.epochs, self.states = [], []

    def on_epoch(self, epoch, stats, seconds, used):
        self.epochs.append(epoch)

    def checkpoint_is_due(self):
        return True

    def on_checkpoint(self, state):
        self.states.append(state)


def weights_of(epoch):
    return {name: array.tobytes() for name, array in epoch.weights.items()}


def train(case, generators=1, engine="fused", state=None, **settings):
    """The callback, and the pool, whose cluster has recorded every call."""
    spec, watcher = case.spec(engine), Watcher()
    pool = WorkerPool(
        Generator, Resources(0, "cpu", threads=1), Progress(), uses_gpus=False, trainers=1
    )
    pool.__enter__().cluster = Recorder()
    for kind in (*[Generator] * (generators - 1), Fusion, Trainer):
        pool.add(kind)
    pool.setup({Generator: spec, Trainer: spec})
    counts = np.bincount(case.rows.labels, minlength=spec.classes)
    method = method_of(case.config, counts, epochs=3, batch_rows=16, **settings)
    network = Stack(spec.architecture, case.state)
    begun = method.prepare(network, spec, case.state, RepairRows(case.rows, case.rows), pool)
    validator = Validator(ValidationSet(spec.variants, case.rows, 64, Stream(0)), pool)
    data, start = (
        TrainingData(pool, method.with_targets(case.rows, pool)),
        validator.score(case.state),
    )
    loop = TrainingLoop(data, validator, method, begun.adam, start, watcher)
    loop.run(state or TrainState((begun.state,)))
    return watcher, pool


@pytest.mark.parametrize("method", ["ruler", "ruler-plus", "blind"])
@pytest.mark.parametrize("seed", range(6))
def test_every_original_trains_once_per_epoch(seed, method):
    case = random_case(seed, rows=101 + 37 * seed)
    watcher, pool = train(
        case, 1 + seed, method=method, block_rows=7 + 13 * seed, blocks_per_round=3, lag=seed % 3
    )
    assert [epoch.number for epoch in watcher.epochs] == [1, 2, 3]
    delivered = [
        block.originals.rows[:, 0]
        for _, result in pool.cluster.of(Generator.search)
        for block in result.values()
    ]
    orders = np.concatenate(delivered).reshape(3, *case.rows.features.shape)
    assert not np.array_equal(orders[0], orders[1])
    for order in orders:
        assert sorted(order.tolist()) == sorted(case.rows.features.tolist())
    if method != "ruler":
        batches = [args[0] for args, _ in pool.cluster.of(Trainer.train)]
        trained = np.concatenate(
            [
                each.rows[start + count : stop]
                for each in batches
                for start, stop, count in zip(
                    each.starts, each.starts[1:], each.instances, strict=False
                )
            ]
        )
        assert sorted(trained.tolist()) == sorted(3 * case.rows.features.tolist())


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_round_r_is_searched_with_the_weights_of_lag_rounds_before(lag):
    case = random_case(1)
    _, pool = train(case, method="ruler", block_rows=20, blocks_per_round=2, lag=lag)
    versions = [case.state, *(result for _, result in pool.cluster.of(Trainer.publish))]
    searches = pool.cluster.of(Generator.search)
    assert len(searches) == 12
    for number, (args, _) in enumerate(searches):
        assert args[0] is versions[max(0, number - lag)]


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("method", ["ruler", "ruler-plus", "blind", "pgd", "neutral"])
def test_weights_do_not_depend_on_the_number_of_generators(method, engine):
    case, states = random_case(10), []
    for generators in (1, 3, 11):
        watcher, pool = train(
            case, generators, engine, method=method, sampled_variants=4, block_rows=24
        )
        states.append(weights_of(watcher.epochs[-1]))
        assert (
            min(pool.cluster.get(each.actor.call(Generator.work)).blocks for each in pool.workers)
            > 0
        )
    assert states[0] == states[1] == states[2]
    assert states[0]["0.weight"] != case.state["0.weight"].tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize(
    ("method", "lag"), [("ruler", 0), ("ruler-plus", 1), ("blind", 3), ("neutral", 1)]
)
def test_going_on_from_any_checkpoint_ends_with_the_same_weights(method, lag, engine):
    case, settings = random_case(10), {"method": method, "lag": lag, "block_rows": 20}
    whole, _ = train(case, 1, engine, blocks_per_round=2, **settings)
    assert len(whole.states) > 2
    for state in whole.states[:-1]:
        rest, _ = train(case, 2, engine, state, blocks_per_round=2, **settings)
        assert weights_of(rest.epochs[-1]) == weights_of(whole.epochs[-1])


@pytest.mark.parametrize("eta", [0.2, 0.3, 0.6, 0.99])
def test_ruler_plus_weighs_its_terms_as_means_at_any_eta(eta):
    _, pool = train(random_case(3, rows=240), method="ruler-plus", eta=eta)
    (batches, _), _ = pool.cluster.of(Trainer.train)[0]
    paired, weights = batches.instances[0], batches.weights[: batches.starts[1]]
    assert (weights[:paired:2].sum(), weights[paired:].sum()) == pytest.approx((0.2, 1))


def test_pgd_trains_on_perturbed_copies_alone():
    case = random_case(3)
    method = method_of(case.config, [1, 1], method="pgd")
    block = method.search(case.replica(), case.rows, Stream(0))
    moves = np.abs(block.originals.rows[:, 0] - case.rows.features)
    assert not block.found.any()
    assert np.array_equal(block.originals.targets.ravel(), case.rows.labels)
    assert moves[:, list(case.config.features).index("count")].max() == 1


@pytest.mark.parametrize("seed", [2, 13])
def test_blind_starts_as_the_model_with_typical_sensitive_values(seed):
    case = random_case(seed)
    spec, network = case.spec(), Stack(case.spec().architecture, case.state)
    start = network.cut_off(spec, case.state, case.rows.features, links=False).state
    held = case.rows.features.copy()
    for (name, feature), column in zip(case.config.features.items(), held.T, strict=True):
        if name in case.config.data.sensitive:
            column[:] = statistics.mode(sorted(column)) if feature.values else column.mean()
    blind = plain_logits(Case(case.config, start, case.rows), case.rows.features)
    np.testing.assert_allclose(blind, plain_logits(case, held), atol=1e-5)


def test_ruler_plus_seeds_half_its_pairs_from_the_domain():
    case = random_case(3, rows=240)
    _, pool = train(case, method="ruler-plus", block_rows=60)
    amount = list(case.config.features).index("amount")
    for _, result in pool.cluster.of(Generator.search):
        for block in result.values():
            real = np.isin(block.instances.rows[:, 0, amount], case.rows.features[:, amount])
            assert (len(real), real.sum()) == (10, 5)
