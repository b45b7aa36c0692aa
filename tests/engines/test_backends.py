import numpy as np
import pytest

from ruler_dist.core.errors import InputError
from ruler_dist.domain.task import log_probabilities
from ruler_dist.engines.objectives import Adam, Batches, Loss, Objective
from tests.cases import Case, plain_logits, random_case

SEEDS = range(24)
OTHERS = [("fused", "cpu"), pytest.param("torch", "cuda", marks=pytest.mark.gpu)]
ALL = [("torch", "cpu"), *OTHERS]


def close(actual, expected, within=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=within, atol=within)


def targets(labels):
    return labels[:, None].astype(np.float32)


def random_batches(case, seed):
    """Short and long batches, whose pairs end inside, at and beyond the first tile."""
    starts, pairs = np.array([0, 1, 40, 104, 232, 400]), np.array([0, 19, 32, 0, 45])
    weights = np.random.default_rng(seed).uniform(0.001, 0.02, 400).astype(np.float32)
    return Batches(case.rows.features, targets(case.rows.labels), weights, starts, 2 * pairs)


@pytest.mark.parametrize(("engine", "device"), ALL)
@pytest.mark.parametrize("seed", SEEDS)
def test_logits_of_rows_and_variants_are_the_models(seed, engine, device):
    case = random_case(seed, rows=[1, 63, 64, 150][seed % 4])
    replica, rows = case.replica(engine, device), case.rows.features
    close(replica.logits(rows), plain_logits(case, rows))
    for table in (replica.variants.full_table, *replica.variants.single_tables):
        expected = [plain_logits(case, replica.variants.apply(rows, each)) for each in table]
        close(replica.variant_logits(rows, table), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_fused_gives_a_row_the_same_bytes_wherever_it_stands(seed):
    case = random_case(seed)
    replica, rows = case.replica(), case.rows.features
    logits = replica.logits(rows)
    assert np.array_equal(replica.logits(rows[::-1])[::-1], logits)
    assert np.array_equal(replica.logits(rows[77:78]), logits[77:78])
    table = replica.variants.full_table
    varied = replica.variants.apply(rows, table[-1])
    assert np.array_equal(replica.variant_logits(rows, table)[-1], replica.logits(varied))


@pytest.mark.parametrize(("engine", "device"), OTHERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_input_gradients_equal_torchs(seed, engine, device):
    case = random_case(seed)
    arguments = case.rows.features, case.rows.labels
    logits, gradient = case.replica(engine, device).loss_gradient(*arguments)
    expected_logits, expected = case.replica("torch").loss_gradient(*arguments)
    assert np.abs(expected).max() > 0.01
    close(logits, expected_logits)
    close(gradient, expected)


@pytest.mark.parametrize(("engine", "device"), OTHERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_training_equals_torchs(seed, engine, device):
    case = random_case(seed, rows=400)
    batches, frozen = random_batches(case, seed), (0, 2) if seed % 2 else ()
    results, scales = [], np.full_like(case.state["0.weight"], 0.5)
    scales[:, list(frozen)] = 0
    for replica in (case.replica(engine, device), case.replica("torch")):
        replica.start_training(Objective(Loss.PAIR_GAP), Adam(0.01, {"0.weight": scales}), {})
        losses = [replica.train(batches, rate) for rate in (3e-3, 1e-3)]
        results.append((losses, replica.state()))
    (losses, state), (expected_losses, expected) = results
    close(losses, expected_losses)
    assert state.keys() == case.state.keys()
    for key in state:
        close(state[key], expected[key], within=1e-4)
    moved = (state["0.weight"] != case.state["0.weight"]).any(axis=0)
    assert np.flatnonzero(~moved).tolist() == list(frozen)


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_loss_is_cross_entropy_plus_the_gap(seed, engine):
    case = random_case(seed, rows=5)
    weights = np.array([0.5, 0.5, 1, 2, 3], np.float32)
    batch = Batches(
        case.rows.features, targets(case.rows.labels), weights, np.array([0, 5]), np.array([2])
    )
    log_p = log_probabilities(plain_logits(case, case.rows.features))
    entropies = -log_p[[2, 3, 4], case.rows.labels[2:]]
    replica = case.replica(engine)
    replica.start_training(Objective(Loss.PAIR_GAP), Adam(0), {})
    expected = 0.5 * np.ptp(log_p[0] - log_p[1]) + entropies @ weights[2:]
    assert replica.train(batch, 0) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_trades_loss_and_its_training(seed):
    case, states = random_case(seed, rows=200), []
    weights = np.random.default_rng(seed).uniform(0.001, 0.02, 200).astype(np.float32)
    labels = case.rows.labels[::2].repeat(2)
    batch = Batches(case.rows.features, targets(labels), weights, np.array([0, 200]), np.array([0]))
    log_p = log_probabilities(plain_logits(case, case.rows.features))
    divergences = (np.exp(log_p[::2]) * (log_p[::2] - log_p[1::2])).sum(axis=1)
    expected = divergences @ weights[1::2] - log_p[np.arange(200), labels][::2] @ weights[::2]
    for engine in (case.replica("fused"), case.replica("torch")):
        engine.start_training(Objective(originals=Loss.TRADES), Adam(0.01), {})
        assert engine.train(batch, 3e-3) == pytest.approx(expected, rel=1e-5)
        engine.train(batch, 3e-3)
        states.append(engine.state())
    for key in case.state:
        close(states[0][key], states[1][key], within=1e-4)


@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_nan_in_a_hidden_layer_is_an_error(engine):
    case = random_case(1)
    case.state["0.weight"][0, 0] = np.nan
    with pytest.raises(InputError, match="NaN"):
        case.replica(engine).predict(case.rows.features)


@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_state_is_a_copy_of_what_was_loaded(engine):
    case = random_case(2)
    replica = case.replica(engine)
    state = replica.state()
    replica.load({key: value * 0 for key, value in case.state.items()})
    assert all(np.array_equal(state[key], case.state[key]) for key in case.state)
    assert Case(case.config, state, case.rows).replica(engine).predict(case.rows.features).any()


@pytest.mark.parametrize("loss", [Loss.SOFT_TARGETS, Loss.SQUARED_ERROR])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_soft_targets_and_squared_errors(seed, loss):
    case, rng, states = random_case(seed, rows=100), np.random.default_rng(seed), []
    logits, weights = (
        plain_logits(case, case.rows.features),
        rng.random(100).astype(np.float32) / 50,
    )
    wanted = rng.normal(size=logits.shape)
    terms = np.square(logits - wanted).sum(axis=1) / 2
    if loss == Loss.SOFT_TARGETS:
        wanted = np.exp(log_probabilities(wanted))
        terms = -(wanted * log_probabilities(logits)).sum(axis=1)
    batch = Batches(
        case.rows.features, wanted.astype(np.float32), weights, np.array([0, 100]), np.array([30])
    )
    for replica in (case.replica("fused"), case.replica("torch")):
        replica.start_training(Objective(loss, loss), Adam(0.01), {})
        assert replica.train(batch, 3e-3) == pytest.approx(terms @ weights, rel=1e-5)
        replica.train(batch, 3e-3)
        states.append(replica.state())
    for key in case.state:
        close(states[0][key], states[1][key], within=1e-4)
