import numpy as np
import pytest
import torch
from torch import nn

from ruler_dist.config.parsing import parse_config
from ruler_dist.core.errors import RunError
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.task import log_probabilities
from ruler_dist.engines.folded import folded_copy_agrees
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.placement import BackendOptions, build_replica
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from tests.models.test_proof import FEATURES, Embedded, Skip


def replicas(module, **model):
    tables = {"data": {"sensitive": ["sex", "age"]}, "features": FEATURES, "model": model}
    context = JobContext.of(parse_config(tables), module=module)
    for engine in ("auto", "torch"):
        loaded = LoadedModel.load(context, BackendOptions(engine, "cpu"), Progress())
        replica = build_replica(loaded.spec)
        replica.load(loaded.state)
        yield replica


def embedded(activation, *head):
    torch.manual_seed(0)
    module, norm = Embedded(), nn.BatchNorm1d(20)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    module.top = nn.Sequential(
        nn.Linear(6, 20),
        activation,
        norm,
        nn.Dropout(),
        nn.Linear(20, 9),
        activation,
        nn.Linear(9, 2),
        *head,
    )
    module.top[0].weight.data *= 8
    return module


@pytest.mark.parametrize(
    "activation",
    [
        nn.ReLU(inplace=True),
        nn.LeakyReLU(0.2),
        nn.ELU(),
        nn.GELU(),
        nn.SiLU(),
        nn.Tanh(),
        nn.Sigmoid(),
    ],
)
def test_a_folded_module_scores_and_counts_as_in_torch(activation):
    folded, plain = replicas(embedded(activation))
    rows, table = plain.domain.draw(Stream(0), 0, 300), plain.variants.full_table
    assert folded.is_folded
    np.testing.assert_allclose(
        folded.variant_logits(rows, table), plain.variant_logits(rows, table), atol=2e-5
    )
    assert np.array_equal(find_idis(folded, rows)[1], find_idis(plain, rows)[1])


def test_a_softmax_at_the_end_is_left_out():
    folded, plain = replicas(embedded(nn.ReLU(), nn.Softmax(dim=1)), output="probabilities")
    rows = plain.domain.draw(Stream(0), 0, 300)
    assert folded.is_folded
    np.testing.assert_allclose(
        *(log_probabilities(each.logits(rows)) for each in (folded, plain)), atol=1e-4
    )


class Around(nn.Module):
    """A linear layer, plus a term that has no activation and so looks affine in a graph."""

    def __init__(self, term):
        super().__init__()
        torch.manual_seed(0)
        self.term, self.top, self.table = term, nn.Linear(4, 2), nn.Embedding(16, 2)

    def forward(self, x):
        return self.top(x) + self.term(x, self.table)


def copied_into_whole_numbers(x, table):
    whole = torch.zeros_like(x[:, :2], dtype=torch.int64)
    whole[:] = 3 * x[:, :2]
    return whole


NOT_AFFINE = {
    "crossed embedding": lambda x, table: table((4 * x[:, 1] + x[:, 2]).long()),
    "crossed whole numbers": lambda x, table: table(4 * x[:, 1].long() + x[:, 2].long()),
    "index by row": lambda x, table: table.weight[x[:, 1].long()],
    "cast of a real": lambda x, table: (1.01 * x[:, :2]).long(),
    "cast in a copy": copied_into_whole_numbers,
    "half precision": lambda x, table: (x[:, :1] + x[:, 1:2]).half(),
    "rounding division": lambda x, table: (x[:, 1:2] + x[:, 3:]).div(6, rounding_mode="floor"),
    "square": lambda x, table: (own := x[:, :2]) * own,
}
STEPS_IN_ONE_COLUMN = {
    "cast": lambda x, table: (x[:, 3:] / 2).long(),
    "rounding division": lambda x, table: x[:, 2:].div(3, rounding_mode="floor"),
    "cast of all, then a slice": lambda x, table: table(x.long()[:, 1] + 5),
}


@pytest.mark.parametrize("name", NOT_AFFINE)
def test_a_graph_that_is_not_affine_runs_in_torch(name):
    assert next(replicas(Around(NOT_AFFINE[name]))).spec.placement.engine == "torch"


def test_a_path_that_skips_a_layer_runs_in_torch():
    assert next(replicas(Skip())).spec.placement.engine == "torch"


@pytest.mark.parametrize("name", STEPS_IN_ONE_COLUMN)
def test_steps_in_one_whole_column_fold_exactly(name):
    folded, plain = replicas(Around(STEPS_IN_ONE_COLUMN[name]))
    rows, table = plain.domain.draw(Stream(0), 0, 100), plain.variants.full_table
    assert folded.is_folded
    np.testing.assert_allclose(
        folded.variant_logits(rows, table), plain.variant_logits(rows, table), atol=2e-5
    )


def test_a_copy_that_differs_for_a_variant_of_a_real_row_is_found_out(monkeypatch):
    folded = next(replicas(embedded(nn.ReLU())))
    rows = np.array([[0.123, 0, 1, 2]], np.float32)
    assert folded_copy_agrees(folded.spec, folded.state(), rows)
    forward = Embedded.forward

    def with_an_exception(self, x):
        is_odd = (x[:, :1] == rows[0, 0]) & (x[:, 1:2] == 2)
        return forward(self, x) + is_odd * torch.tensor([0, 1])

    monkeypatch.setattr(Embedded, "forward", with_an_exception)
    assert not folded_copy_agrees(folded.spec, folded.state(), rows)


def test_an_exception_while_new_weights_are_folded_is_the_models(monkeypatch):
    folded, _ = replicas(embedded(nn.Tanh()))
    assert folded.is_folded
    monkeypatch.setattr(Embedded, "forward", lambda *_: {}["gone"])
    with pytest.raises(RunError, match="The model raised KeyError: 'gone'"):
        folded.load({key: each + 1 for key, each in folded.state().items()})
