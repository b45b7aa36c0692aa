"""A proof must never change a count, whatever the rounding."""

import numpy as np
import pytest

from ruler_dist.config.parsing import parse_config
from ruler_dist.core.errors import InputError
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.fused.backend import FusedBackend
from ruler_dist.engines.idis import find_idis
from tests.cases import Case, random_case

# The cases with enough variants to be worth a proof.
SEEDS = [seed for seed in range(120) if seed % 4 in (1, 2)]


def dulled(seed, factor):
    """A random case that heeds the varying inputs this much less, as a repaired model does."""
    case = random_case(seed, rows=600)
    spec = case.spec()
    case.state["0.weight"][:, np.isin(spec.encoding.source, spec.variants.varying)] *= factor
    return case


def unproven(replica, rows, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(FusedBackend, "proven_predictions", lambda _, rows: np.full(len(rows), -1))
        return find_idis(replica, rows)


def check(replica, rows, monkeypatch):
    """Returns the number of proofs. Each tile is offered alone, so that none is given up on."""
    own, found = unproven(replica, rows, monkeypatch)
    tiles = np.array_split(rows, len(rows) // 60)
    proven = np.concatenate([replica.proven_predictions(tile) for tile in tiles])
    assert not found[-1, proven >= 0].any()
    assert np.array_equal(proven[proven >= 0], own[proven >= 0])
    for ours, expected in zip(find_idis(replica, rows), (own, found), strict=True):
        assert np.array_equal(ours, expected)
    return np.count_nonzero(proven >= 0)


@pytest.mark.parametrize("factor", [1, 0.1, 1e-3, 1e-7])
def test_skipping_never_changes_a_count(factor, monkeypatch):
    proofs = 0
    for seed in SEEDS:
        case = dulled(seed, factor)
        replica = case.replica()
        rows = np.concatenate([case.rows.features, replica.domain.draw(Stream(seed), 0, 600)])
        # Real rows may lie outside their ranges.
        rows[::7, replica.domain.is_number] *= 1.5
        proofs += check(replica, rows, monkeypatch)
    assert proofs > 1200 * len(SEEDS) * (0.05 if factor == 1 else 0.5)


def test_rounding_alone_can_make_an_idi_and_is_not_proven_away(monkeypatch):
    """Age cancels out exactly, so all that is left of it is the error of float32."""
    features = {
        "amount": {"type": "real", "min": -0.02, "max": 0.02, "step": 1e-5},
        "age": {"type": "integer", "min": 1, "max": 40},
    }
    state = {
        "0.weight": np.array([[1, 1000.1], [0, 1000.1]], np.float32),
        "0.bias": np.array([10, 10], np.float32),
        "2.weight": np.array([[1, -1]], np.float32),
    }
    config = parse_config({"data": {"sensitive": ["age"]}, "features": features})
    replica = Case(config, state, Rows.unlabelled(np.empty((0, 2)))).replica()
    rows = replica.domain.draw(Stream(0), 0, 3000)
    assert unproven(replica, rows, monkeypatch)[1].sum() > 50
    check(replica, rows, monkeypatch)


def test_a_model_that_overflows_is_not_proven_fair():
    case = dulled(2, 0)
    case.state = {key: value * np.float32(1e30) for key, value in case.state.items()}
    with pytest.raises(InputError, match="NaN or infinity"):
        find_idis(case.replica(), case.rows.features)
