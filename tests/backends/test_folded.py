import numpy as np
import pytest
import torch
from torch import nn

from ruler_dist.backends.idis import find_idis
from ruler_dist.backends.placement import BackendOptions, build_replica
from ruler_dist.config.parsing import parse_config
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.task import log_probabilities
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.loaded_model import LoadedModel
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


class Crossed(nn.Module):
    """Its graph looks affine, but one index is made of two features."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(12, 2)

    def forward(self, x):
        return self.table((4 * x[:, 1] + x[:, 2]).long())


def test_what_does_not_fold_runs_in_torch():
    assert next(replicas(Skip())).spec.placement.engine == "torch"
    crossed, plain = replicas(Crossed())
    rows = plain.domain.draw(Stream(0), 0, 50)
    assert not crossed.is_folded
    assert np.array_equal(crossed.logits(rows), plain.logits(rows))
