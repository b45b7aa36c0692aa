"""The torch engine: the reference, on the CPU or on a GPU."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ruler_dist.arrays import Floats, Ints
from ruler_dist.models.encoding import NOT_HOT
from ruler_dist.models.engine import Adam, Batches, Blueprint
from ruler_dist.models.stack import State

# Torch's rounding depends on the batch size and the thread count, so both are fixed.
_CHUNK_ROWS = {"cpu": 4096, "cuda": 262_144}


class TorchEngine:
    def __init__(self, blueprint: Blueprint) -> None:
        torch.set_num_threads(1)
        self._device = blueprint.placement.device
        self._chunk = _CHUNK_ROWS[self._device]
        self._variants = blueprint.variants
        encoding = blueprint.encoding
        self._source, self._hot = self._put(encoding.source), self._put(encoding.hot)
        self._mean, self._scale = self._put(encoding.mean), self._put(encoding.scale)
        self._parameters: dict[str, nn.Parameter] = {}
        modules: list[nn.Module] = []
        for layer in blueprint.stack.layers:
            linear = nn.Linear(layer.inputs, layer.outputs, layer.bias is not None, self._device)
            modules += [linear, nn.ReLU()]
            keys = filter(None, (layer.weight, layer.bias))
            self._parameters.update(zip(keys, linear.parameters(), strict=True))
        self._module = nn.Sequential(*modules[:-1])
        self._first_weight = self._parameters[blueprint.stack.layers[0].weight]

    @torch.no_grad()
    def load(self, state: State) -> None:
        for key, parameter in self._parameters.items():
            parameter.copy_(self._put(state[key]))

    def state(self) -> State:
        return {key: _get(parameter).copy() for key, parameter in self._parameters.items()}

    @torch.no_grad()
    def logits(self, rows: Floats) -> Floats:
        chunks = torch.split(self._put(rows), self._chunk)
        return _get(torch.cat([self._module(self._encode(chunk)) for chunk in chunks]))

    @torch.no_grad()
    def variant_logits(self, rows: Floats, table: Floats) -> Floats:
        varying = self._variants.varying
        own, movable = self._put(rows), self._put(self._variants.movable(rows))
        logits = []
        at_once = max(1, self._chunk // max(1, len(rows)))
        for settings in torch.split(self._put(table)[:, None], at_once):
            varied = own.repeat(len(settings), 1, 1)
            changes = movable & ~settings.isnan()
            varied[..., varying] = torch.where(changes, settings, own[:, varying])
            logits.append(self._module(self._encode(varied)))
        return _get(torch.cat(logits))

    def loss_gradient(self, rows: Floats, labels: Ints) -> tuple[Floats, Floats]:
        inputs = self._put(rows).requires_grad_()
        logits = self._module(self._encode(inputs))
        loss = functional.cross_entropy(_per_class(logits), self._put(labels), reduction="sum")
        return _get(logits), _get(torch.autograd.grad(loss, inputs)[0])

    def start_training(self, adam: Adam) -> None:
        self._frozen = list(adam.frozen_columns)
        self._optimiser = torch.optim.Adam(
            self._module.parameters(), weight_decay=adam.weight_decay, fused=True
        )

    def train(self, batches: Batches, rate: float) -> float:
        self._optimiser.param_groups[0]["lr"] = rate
        inputs = self._encode(self._put(batches.rows))
        labels, weights = self._put(batches.labels), self._put(batches.weights)
        frozen = self._first_weight.detach()[:, self._frozen]
        total = torch.zeros((), device=self._device)
        for batch, pairs in enumerate(batches.pairs.tolist()):
            rows = slice(*batches.starts[batch : batch + 2].tolist())
            loss = _loss(self._module(inputs[rows]), labels[rows], weights[rows], pairs)
            self._optimiser.zero_grad()
            torch.autograd.backward(loss)
            self._optimiser.step()
            if self._frozen:
                self._first_weight.detach()[:, self._frozen] = frozen
            total += loss.detach()
        return total.item()

    def _put(self, array: NDArray[Any]) -> Tensor:
        # Always a copy: arrays from Ray are read-only, and alignment can change the rounding.
        return torch.tensor(array, device=self._device)

    def _encode(self, rows: Tensor) -> Tensor:
        values = rows[..., self._source]
        scaled = (values - self._mean) / self._scale
        return torch.where(self._hot == NOT_HOT, scaled, values == self._hot)


def _get(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()


def _per_class(logits: Tensor) -> Tensor:
    return functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def _loss(outputs: Tensor, labels: Tensor, weights: Tensor, pairs: int) -> Tensor:
    logits, paired = _per_class(outputs), 2 * pairs
    entropies = functional.cross_entropy(logits[paired:], labels[paired:], reduction="none")
    loss = entropies @ weights[paired:]
    if pairs:
        differences = logits[0:paired:2] - logits[1:paired:2]
        loss = loss + (differences.amax(1) - differences.amin(1)) @ weights[0:paired:2]
    return loss
