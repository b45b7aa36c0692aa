"""The torch engine: the reference, on the CPU or on a GPU."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ruler_dist.arrays import Floats, Ints
from ruler_dist.errors import RunError
from ruler_dist.models import custom
from ruler_dist.models.engine import Adam, Batches, Blueprint
from ruler_dist.models.stack import Stack, State
from ruler_dist.models.standalone import Encoder, per_class

# Torch's rounding depends on the batch size and the thread count, so both are fixed.
_CHUNK_ROWS = {"cpu": 4096, "cuda": 262_144}


class TorchEngine:
    """The module stays in eval mode, in training too.

    What is repaired is then the function that will be deployed. Under dropout or batch statistics,
    the two rows of a pair would differ by chance, and uniform draws would spoil the running means.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        torch.set_num_threads(1)
        self._device = blueprint.placement.device
        self._chunk = _CHUNK_ROWS[self._device]
        self._variants = blueprint.variants
        self._encode = Encoder(blueprint.encoding).to(self._device)
        self._architecture = architecture = blueprint.architecture
        self._module: torch.nn.Module
        if isinstance(architecture, Stack):
            self._module, self._parameters = custom.stack_module(architecture)
            self._module.to(self._device)
        else:
            self._module = custom.build(architecture.builder).to(self._device)
            self._parameters = self._module.state_dict()

    @torch.no_grad()
    def load(self, state: State) -> None:
        for key, parameter in self._parameters.items():
            parameter.copy_(self._put(state[key]))

    def state(self) -> State:
        return {key: _get(parameter).copy() for key, parameter in self._parameters.items()}

    @torch.no_grad()
    def logits(self, rows: Floats) -> Floats:
        chunks = torch.split(self._put(rows), self._chunk)
        return _get(torch.cat([self._forward(self._encode(chunk)) for chunk in chunks]))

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
            flat = self._forward(self._encode(varied.flatten(0, 1)))
            logits.append(flat.reshape(*varied.shape[:2], flat.shape[1]))
        return _get(torch.cat(logits))

    @torch.enable_grad()
    def loss_gradient(self, rows: Floats, labels: Ints) -> tuple[Floats, Floats]:
        inputs = self._put(rows).requires_grad_()
        logits = self._forward(self._encode(inputs))
        loss = functional.cross_entropy(per_class(logits), self._put(labels), reduction="sum")
        # An embedding passes no gradient to its input.
        (gradient,) = torch.autograd.grad(loss, inputs, materialize_grads=True)
        return _get(logits), _get(gradient)

    def start_training(self, adam: Adam) -> None:
        self._frozen = list(adam.frozen_columns)
        learning = [each for each in self._module.parameters() if each.requires_grad]
        self._optimiser = torch.optim.Adam(learning, weight_decay=adam.weight_decay, fused=True)

    @torch.enable_grad()
    def train(self, batches: Batches, rate: float) -> float:
        self._optimiser.param_groups[0]["lr"] = rate
        inputs = self._encode(self._put(batches.rows))
        labels, weights = self._put(batches.labels), self._put(batches.weights)
        entry = self._architecture.entry
        first = self._parameters[entry.weight].detach() if entry else torch.empty(0, 0)
        frozen = first[:, self._frozen]
        total = torch.zeros((), device=self._device)
        for batch, pairs in enumerate(batches.pairs.tolist()):
            rows = slice(*batches.starts[batch : batch + 2].tolist())
            loss = _loss(self._forward(inputs[rows]), labels[rows], weights[rows], pairs)
            self._optimiser.zero_grad()
            torch.autograd.backward(loss)
            self._optimiser.step()
            if self._frozen:
                first[:, self._frozen] = frozen
            total += loss.detach()
        return total.item()

    def _put(self, array: NDArray[Any]) -> Tensor:
        # Always a copy: arrays from Ray are read-only, and alignment can change the rounding.
        return torch.tensor(array, device=self._device)

    def _forward(self, inputs: Tensor) -> Tensor:
        """Logits of shape (rows, outputs)."""
        architecture = self._architecture
        if not len(inputs):
            return inputs[:, :1].expand(0, architecture.outputs)
        try:
            outputs = custom.outputs_of(self._module, inputs)
        except Exception as error:  # The user's code may raise anything.
            raise RunError(
                "model_failed", f"The model raised {type(error).__name__}: {error}"
            ) from error
        return custom.as_logits(outputs) if architecture.probabilities else outputs


def _get(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()


def _loss(outputs: Tensor, labels: Tensor, weights: Tensor, pairs: int) -> Tensor:
    logits, paired = per_class(outputs), 2 * pairs
    entropies = functional.cross_entropy(logits[paired:], labels[paired:], reduction="none")
    loss = entropies @ weights[paired:]
    if pairs:
        differences = logits[0:paired:2] - logits[1:paired:2]
        loss = loss + (differences.amax(1) - differences.amin(1)) @ weights[0:paired:2]
    return loss
