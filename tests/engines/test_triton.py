"""The GPU kernel: on a card if there is one, and else in Triton's interpreter."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from ruler_dist.core.errors import InputError
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.domain.task import log_probabilities
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.spec import Placement
from ruler_dist.engines.triton.backend import TritonBackend
from ruler_dist.engines.triton.packing import Packing
from ruler_dist.measure.individual.counts import Draws
from ruler_dist.runtime.resources import count_gpus
from tests.cases import plain_logits, random_case
from tests.engines import test_folded
from tests.engines.test_ranges import one_number_case

pytestmark = [pytest.mark.triton, pytest.mark.slow]
pytest.importorskip("triton", reason="Triton is made only for Linux")

DEVICE = "cuda" if count_gpus() else "cpu"


def with_kernel(spec, state):
    spec = replace(spec, placement=Placement("triton", DEVICE))
    replica = TritonBackend(spec, spec.architecture)
    replica.stays_on_device = True
    replica.load(state)
    return replica


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 5, 7, 8, 12])
def test_counts_are_those_of_the_cpu(seed):
    case = random_case(seed, rows=70)
    host, ours = case.replica(), with_kernel(case.spec(), case.state)
    assert ours.uses_kernels

    draws = Draws(seeded(seed, "draws"), 10**10, 10**10 + 100)
    counts, expected = draws(ours), draws(host)
    assert counts.idis.tolist() == expected.idis.tolist()
    assert counts.predicted.tolist() == expected.predicted.tolist()

    own, found = find_idis(ours, case.rows.features)
    expected_own, expected_found = find_idis(host, case.rows.features)
    assert np.array_equal(own, expected_own)
    assert np.array_equal(found, expected_found)
    assert found.any()


def test_new_weights_score_tensors_as_the_definition_does():
    case = random_case(1, rows=70)
    ours = with_kernel(case.spec(), {key: each / 2 for key, each in case.state.items()})
    ours.load(case.state)
    rows, table = case.rows.features, np.tile(ours.variants.full_table, (3, 1))
    logits = ours.variant_logits(torch.tensor(rows, device=DEVICE), table)
    expected = [plain_logits(case, ours.variants.apply(rows, each)) for each in table]
    assert ours.uses_kernels
    np.testing.assert_allclose(logits.cpu(), expected, atol=2e-5)


@pytest.mark.parametrize(
    "activation", [nn.LeakyReLU(0.2), nn.ELU(), nn.GELU(), nn.SiLU(), nn.Tanh(), nn.Sigmoid()]
)
def test_a_folded_module_scores_as_in_torch(activation):
    _, plain = test_folded.replicas(test_folded.embedded(activation))
    ours = with_kernel(plain.spec, plain.state())
    rows, table = plain.domain.draw(Stream(0), 0, 30), plain.variants.full_table[:3]
    assert ours.uses_kernels
    scores = (log_probabilities(each.variant_logits(rows, table)) for each in (ours, plain))
    np.testing.assert_allclose(*scores, atol=5e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_variant_that_overflows_is_refused():
    case = one_number_case({"0.weight": [[0, 1]], "2.weight": [[1]]})
    ours = with_kernel(case.spec(), case.state)
    ours.load(case.state | {"0.weight": np.float32([[0, 1e37]])})
    assert ours.uses_kernels
    with pytest.raises(InputError, match="NaN or infinity"):
        find_idis(ours, np.array([[0, 1]], np.float32))
    with pytest.raises(InputError, match="NaN or infinity"):
        Draws(Stream(0), 0, 5)(ours)


@pytest.mark.parametrize("fault", ["scores", "draws", "compiler"])
def test_a_kernel_that_differs_or_fails_gives_way_to_torch(fault, monkeypatch, caplog):
    from ruler_dist.engines.triton import launches

    def fail(*_, **__):
        raise OSError("no C compiler")

    weights, grid_of = Packing.weights, launches.grid_of
    if fault == "scores":
        monkeypatch.setattr(Packing, "weights", lambda *given: 1.01 * weights(*given))
    elif fault == "draws":
        monkeypatch.setattr(launches, "grid_of", lambda given: (0 * grid_of(given)[0], [0.0]))
    else:
        monkeypatch.setattr(launches.Launches, "_launch", fail)
    case, draws = random_case(0), Draws(Stream(0), 0, 500)
    ours = with_kernel(case.spec(), case.state)
    assert not ours.uses_kernels
    assert "Not using the Triton kernel" in caplog.text
    assert draws(ours).idis.tolist() == draws(case.replica()).idis.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("network", ["raw", "paper"])
def test_adults_network_compiles_with_no_spilled_register(network, capability, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = sys.executable, "-m", "tests.engines.triton_compiling", network, str(capability)
    said = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    usages = [*map(json.loads, said.splitlines())]
    assert [each["spilled"] for each in usages] == [0, 0, 0]
    assert all(each["target"].startswith(f"sm_{capability}") for each in usages)
    # An A100 has 164 kB, which should hold two programs at once.
    assert max(each["shared"] for each in usages) <= 80 * 1024
