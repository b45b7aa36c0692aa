import argparse

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.torch import load_file

from ruler_dist.core.errors import InputError
from ruler_dist.core.randomness import Stream
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.mlp import MLP, Layer, new_state
from ruler_dist.engines.networks.torch.modules import fitted, state_of
from ruler_dist.engines.networks.weights import load_state, save_state
from ruler_dist.engines.placement import BackendOptions, place
from tests.networks import Plain


def shaped(**shapes):
    return {f"{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}


def test_layer_10_comes_after_layer_2():
    state = dict(sorted(new_state([4, 5, 5, 5, 5, 5, 1], Stream(0)).items()))
    names = [layer.weight for layer in MLP.of(state, 4, "m").layers]
    assert names == [f"{n}.weight" for n in (0, 2, 4, 6, 8, 10)]


def test_named_layers_are_ordered_by_their_shapes():
    state = shaped(head=(2, 6), hidden=(6, 8), input=(8, 3))
    assert MLP.of(state, 3, "m").widths == (3, 8, 6, 2)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (shaped(fc1=(3, 5), fc2=(5, 3)), "takes 5 inputs, but .features. gives 3"),
        (shaped(fc1=(4, 3), fc2=(1, 5)), "takes 5 inputs, but 'fc1.weight' gives 4"),
        (shaped(fc1=(4, 3), norm=(4,)), "'norm.weight' belongs to no Linear layer"),
        ({}, "it is empty"),
    ],
)
def test_other_state_dicts_are_refused(state, cause):
    with pytest.raises(InputError, match=cause):
        MLP.of(state, 3, "m")


def test_a_pt_file_comes_back_under_its_own_keys(tmp_path):
    net = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    torch.save(net.double().state_dict(), tmp_path / "net.pt")
    save_state(load_state(Location(tmp_path / "net.pt")), Location(tmp_path / "net.safetensors"))
    torch.testing.assert_close(load_file(tmp_path / "net.safetensors"), net.float().state_dict())


def test_pickled_code_does_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"0.weight": Trap()}, tmp_path / "net.pt")
    with pytest.raises(InputError, match="state dict"):
        load_state(Location(tmp_path / "net.pt"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("engine", "device", "gpus", "expected"),
    [
        ("auto", "auto", 0, ("fused", "cpu")),
        ("auto", "auto", 1, ("triton", "cuda")),
        ("torch", "auto", 1, ("torch", "cuda")),
        ("auto", "cpu", 1, ("fused", "cpu")),
        ("fused", "auto", 1, ("fused", "cpu")),
        ("torch", "auto", 0, ("torch", "cpu")),
    ],
)
def test_placement(monkeypatch, engine, device, gpus, expected):
    monkeypatch.setattr("ruler_dist.engines.placement.count_gpus", lambda: gpus)
    placement = place(BackendOptions(engine, device), MLP((Layer("0.weight", None, 4, 1),)))
    assert (placement.engine, placement.device) == expected


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {"epoch": 3, "model_state_dict": state, "optimizer": {"state": {}}},
        lambda state: {"net": state, "best": np.float64(0.5), "args": argparse.Namespace(rate=1)},
        lambda state: {"state_dict": {f"model.{k}": v for k, v in state.items()}, "loops": {}},
        lambda state: {key.replace(".", "._orig_mod."): each for key, each in state.items()},
    ],
)
def test_a_checkpoint_as_people_save_it(wrap, tmp_path):
    state = Plain().state_dict()
    torch.save(wrap(state), tmp_path / "last.ckpt")
    loaded = fitted(load_state(Location(tmp_path / "last.ckpt")), state_of(Plain()), "It")
    assert all((loaded[key] == state[key].numpy()).all() for key in state)


def test_two_sets_of_weights_in_one_file_are_not_chosen_between(tmp_path):
    torch.save({"model": Plain().state_dict(), "ema": Plain().state_dict()}, tmp_path / "last.pt")
    with pytest.raises(InputError, match="several state dicts"):
        load_state(Location(tmp_path / "last.pt"))


def test_bfloat16_is_widened_exactly(tmp_path):
    state = {key: each.bfloat16() for key, each in Plain().state_dict().items()}
    safetensors.torch.save_file(state, tmp_path / "net.safetensors")
    loaded = load_state(Location(tmp_path / "net.safetensors"))
    assert all((loaded[key] == state[key].float().numpy()).all() for key in state)
