"""A model that is called proven must give bit-identical scores to all of a row's variants."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from ruler_dist.config.parsing import parse_config
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.engines.placement import BackendOptions, build_replica
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.models.base import prove
from ruler_dist.models.torch.stack import Stack
from tests.cases import random_case

FEATURES = {
    "x": {"type": "real", "min": -1, "max": 1},
    "sex": {"type": "category", "values": ["f", "m", "x"]},
    "role": {"type": "category", "values": ["wife", "child", "husband", "other"]},
    "age": {"type": "integer", "min": 1, "max": 4},
}
LINK = {"attribute": "sex", "feature": "role", "values": {"f": "wife", "m": "husband"}}


def load(module, *, linked=False, onehot=False):
    features = {
        k: v | {"encode": "onehot"} if onehot and "values" in v else v for k, v in FEATURES.items()
    }
    tables = {
        "data": {"sensitive": ["sex", "age"]},
        "features": features,
        "linked": [LINK] * linked,
    }
    context = JobContext.of(parse_config(tables | {"model": {"output": "logits"}}), module=module)
    return LoadedModel.load(context, BackendOptions("torch", "cpu"), Progress())


def are_identical(spec, state, table):
    replica = build_replica(spec)
    replica.load(state)
    rows = replica.domain.draw(Stream(0), 0, 192)
    own = replica.logits(rows)
    return all(
        np.array_equal(replica.logits(replica.variants.apply(rows, each)), own) for each in table
    )


def cut(loaded):
    rows = loaded.spec.variants.domain.draw(Stream(1), 0, 99)
    return loaded.model.cut_off(loaded.spec, loaded.state, rows, links=True)


def top(width):
    return nn.Sequential(
        nn.Linear(width, 8), nn.BatchNorm1d(8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 2)
    )


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList([nn.Embedding(3, 2), nn.Embedding(4, 2)])
        self.norm, self.top = nn.BatchNorm1d(2), top(6)

    def forward(self, x):
        codes = x[:, 1:3].long()
        parts = [table(codes[:, n]) for n, table in enumerate(self.tables)]
        return self.top(torch.cat([*parts, self.norm(x[:, [0, 3]])], 1))


class Tokens(nn.Module):
    """One table for all categories, and a vector for each number."""

    def __init__(self):
        super().__init__()
        self.table, self.weight, self.top = (
            nn.Embedding(7, 3),
            nn.Parameter(torch.randn(2, 3)),
            top(12),
        )
        self.register_buffer("offsets", torch.tensor([0, 3]))

    def forward(self, x):
        numbers = torch.stack([x[:, 0], x[:, 3]], 1)[..., None] * self.weight
        return self.top(
            torch.cat([self.table(x[:, 1:3].long() + self.offsets), numbers], 1).flatten(1)
        )


class Skip(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.skip = top(4), nn.Linear(4, 2)

    def forward(self, x):
        return self.top(x) + self.skip(x)


CUTTABLE = {
    "plain": (lambda: top(4), {}),
    "normed": (lambda: nn.Sequential(nn.BatchNorm1d(4), top(4)), {}),
    "one-hot link": (
        lambda: nn.Sequential(nn.BatchNorm1d(9), top(9)),
        {"linked": True, "onehot": True},
    ),
    "embedded link": (Embedded, {"linked": True}),
    "tokens": (Tokens, {"linked": True}),
    "two paths": (Skip, {}),
}


@pytest.mark.parametrize("name", CUTTABLE)
def test_a_cut_is_proven_and_any_tiny_weight_ends_the_proof(name):
    torch.manual_seed(0)
    loaded = load(CUTTABLE[name][0](), **CUTTABLE[name][1])
    made, table = cut(loaded), loaded.spec.variants.full_table
    assert loaded.prove(loaded.state) == (False,) * 3
    assert (made.whole, loaded.prove(made.state)) == (True, (True,) * 3)
    assert are_identical(loaded.spec, made.state, table)
    for key, mask in made.frozen.items():
        for place in np.argwhere(mask)[[0, -1]]:
            state = copy.deepcopy(made.state)
            state[key][*place] = np.nextafter(state[key][*place], np.float32(9))
            assert not loaded.prove(state)[-1]


def test_a_cut_keeps_the_other_values_of_a_linked_feature():
    torch.manual_seed(0)
    loaded = load(CUTTABLE["one-hot link"][0](), linked=True, onehot=True)
    rows = np.array([[0.3, 0, role, 2] for role in range(4)], np.float32)
    replica, logits = build_replica(loaded.spec), []
    for state in (
        loaded.state,
        loaded.model.cut_off(loaded.spec, loaded.state, rows, links=True).state,
    ):
        replica.load(state)
        logits.append(replica.logits(rows))
    np.testing.assert_allclose(logits[1], logits[0][[0, 1, 0, 3]], atol=1e-4)


def test_an_index_coded_link_into_a_linear_layer_is_not_cut():
    loaded = load(top(4), linked=True)
    made = cut(loaded)
    assert (made.whole, loaded.prove(made.state)) == (False, (False, True, False))


class Blinded(nn.Module):
    def __init__(self, leak):
        super().__init__()
        self.top, self.leak = top(4), leak

    def forward(self, x):
        seen = x.clone()
        seen[:, 1] = 0
        seen[:, 3] = 0
        return self.leak(self.top(seen), x)


def in_place(scores, x):
    scores[:, :1] += 1e-9 * x[:, 1:2]
    return scores


@pytest.mark.slow
@pytest.mark.parametrize(
    ("leak", "proven"),
    [
        (lambda scores, x: scores + x[:, :1], True),
        (lambda scores, x: scores + 1e-30 * x[:, 1:2], False),
        (lambda scores, x: scores + x.sum(1, keepdim=True), False),
        (lambda scores, x: scores.gather(1, x[:, 1:3].long() % 2), False),
        (lambda scores, x: torch.where(x[:, 3:] > 9, scores, -scores), False),
        (lambda scores, x: scores + x[:, 1:2] if x.shape[0] > 5000 else scores, False),
        (in_place, False),
    ],
)
def test_any_other_path_ends_the_proof(leak, proven):
    loaded = load(Blinded(leak))
    assert loaded.prove(loaded.state)[-1] == proven


def test_a_hook_ends_the_proof():
    module = Blinded(lambda scores, x: scores)
    module.top[0].register_forward_hook(lambda *_: None)
    loaded = load(module)
    assert not any(loaded.prove(loaded.state))


@pytest.mark.parametrize("seed", range(40))
def test_random_sparse_networks_are_proven_only_if_their_variants_agree(seed):
    case, rng = random_case(seed), np.random.default_rng(seed)
    spec = case.spec()
    network = Stack(spec.architecture, case.state)
    sparse = {key: each * (rng.random(each.shape) < 0.15) for key, each in case.state.items()}
    made = network.cut_off(spec, case.state, case.rows.features, links=True)
    assert prove(network, spec, made.state)[-1] == made.whole
    for state in (sparse, made.state):
        for attributes, proven in zip(
            spec.variants.attribute_sets, prove(network, spec, state), strict=True
        ):
            assert not proven or are_identical(spec, state, spec.variants.table(attributes))
