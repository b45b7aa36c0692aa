"""The torch engine: the reference, on the CPU or on a GPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ruler_dist.backends.base import Adam, Batches, BlackBoxSpec, Engine, ModelSpec
from ruler_dist.backends.torch.variants import TorchVariants
from ruler_dist.backends.torch_threads import use_one_thread
from ruler_dist.core.arrays import Floats, Ints
from ruler_dist.core.errors import RunError
from ruler_dist.domain.task import not_finite
from ruler_dist.models import modules
from ruler_dist.models.mlp import MLP, State
from ruler_dist.models.standalone import Encoder, choose, per_class

# Torch's rounding depends on the batch size and the thread count, so both are fixed.
_CHUNK_ROWS = {"cpu": 4096, "cuda": 262_144}


@contextmanager
def within_memory(setting: str) -> Iterator[None]:
    """``setting`` is the one that sets how much this work holds at once."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "out_of_memory",
            f"The GPU ran out of memory. Lower {setting}, or --workers if several share a GPU.",
        ) from error


class TorchBackend(Engine):
    """The module stays in eval mode, in training too.

    What is repaired is then the function that will be deployed. Under dropout or batch statistics,
    the two rows of a pair would differ by chance, and uniform draws would spoil the running means.
    """

    def __init__(self, spec: ModelSpec) -> None:
        use_one_thread()
        self._device = spec.placement.device
        self._chunk = spec.placement.chunk_rows or _CHUNK_ROWS[self._device]
        self.threshold = spec.threshold
        self._finite = self.put(np.array(True))
        self.links = TorchVariants(spec.variants, self.put)
        self._encode = Encoder(spec.encoding).to(self._device)
        architecture = spec.architecture
        assert not isinstance(architecture, BlackBoxSpec)
        self._architecture = architecture
        self._module: torch.nn.Module
        if isinstance(architecture, MLP):
            self._module, self._parameters = modules.mlp_module(architecture)
            self._module.to(self._device)
        else:
            self._module = modules.build(architecture.builder).to(self._device)
            self._parameters = self._module.state_dict()

    @torch.no_grad()
    def load(self, state: State) -> None:
        for key, parameter in self._parameters.items():
            if self._device == "cpu":
                _get(parameter)[...] = state[key]  # A view, which saves a copy.
            else:
                parameter.copy_(self.put(state[key]))

    def state(self) -> State:
        return {key: _get(parameter).copy() for key, parameter in self._parameters.items()}

    @torch.no_grad()
    def logits(self, rows: Floats) -> Floats:
        with within_memory("model.chunk_rows"):
            return _get(self.forward(self.put(rows)))

    @torch.no_grad()
    def variant_logits(self, rows: Floats, table: Floats) -> Floats:
        with within_memory("model.chunk_rows"):
            return _get(torch.cat(list(self.vary(self.put(rows), self.put(table)))))

    def loss_gradient(self, rows: Floats, labels: Ints) -> tuple[Floats, Floats]:
        with within_memory("repair.block_rows"):
            logits, gradient = self.gradient(self.put(rows), self.put(labels))
            return _get(logits), _get(gradient)

    def forward(self, rows: Tensor) -> Tensor:
        """This and the next five methods leave their results on the device."""
        return torch.cat([self._run(self._encode(each)) for each in torch.split(rows, self._chunk)])

    def vary(self, rows: Tensor, table: Tensor) -> Iterator[Tensor]:
        """The logits under a few settings at a time: (variants, rows, outputs)."""
        for settings in torch.split(table[:, None], max(1, self._chunk // max(1, len(rows)))):
            logits = self.forward(self.links.apply(rows, settings).flatten(0, 1))
            yield logits.reshape(len(settings), len(rows), logits.shape[1])

    @torch.enable_grad()
    def gradient(self, rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        inputs = rows.detach().requires_grad_()
        logits = self._run(self._encode(inputs))
        loss = functional.cross_entropy(per_class(logits), labels, reduction="sum")
        # An embedding passes no gradient to its input.
        return logits.detach(), torch.autograd.grad(loss, inputs, materialize_grads=True)[0]

    @torch.enable_grad()
    def hidden(self, inputs: Tensor) -> list[Tensor]:
        """Each hidden layer's activations: what each Linear layer but the first is given."""
        seen: list[Tensor] = []
        layers = [each for each in self._module.modules() if isinstance(each, torch.nn.Linear)]
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, x: seen.append(x[0])))
            self._run(self._encode(inputs))
        return [each.flatten(1) for each in seen[1:]]

    def decide(self, logits: Tensor) -> Tensor:
        """To look at the logits now would wait for the device, so ``check_finite`` must follow."""
        self._finite = self._finite & logits.isfinite().all()
        return choose(logits, self.threshold)

    def put(self, array: NDArray[Any]) -> Tensor:
        # Always a copy: arrays from Ray are read-only, and alignment can change the rounding.
        return torch.tensor(array, device=self._device)

    def check_finite(self) -> None:
        was_finite, self._finite = bool(self._finite), torch.ones_like(self._finite)
        if not was_finite:
            raise not_finite()

    def start_training(self, adam: Adam, saved: State) -> None:
        self._frozen = list(adam.frozen_columns)
        learning = [each for each in self._module.parameters() if each.requires_grad]
        self._optimiser = torch.optim.Adam(learning, weight_decay=adam.weight_decay, fused=True)
        for name, array in saved.items():
            place, _, key = name.partition(".")
            self._optimiser.state[learning[int(place)]][key] = self.put(array)

    def optimiser(self) -> State:
        return {
            f"{place}.{key}": _get(value).copy()
            for place, own in self._optimiser.state_dict()["state"].items()
            for key, value in own.items()
        }

    @within_memory("repair.batch_rows, or repair.blocks_per_round")
    @torch.enable_grad()
    def train(self, batches: Batches, rate: float) -> float:
        self._optimiser.param_groups[0]["lr"] = rate
        inputs = self._encode(self.put(batches.rows))
        labels, weights = self.put(batches.labels), self.put(batches.weights)
        entry = self._architecture.entry
        first = self._parameters[entry.weight].detach() if entry else torch.empty(0, 0)
        frozen = first[:, self._frozen]
        total = torch.zeros((), device=self._device)
        for batch, pairs in enumerate(batches.pairs.tolist()):
            rows = slice(*batches.starts[batch : batch + 2].tolist())
            logits = per_class(self._run(inputs[rows]))
            if pairs and batches.labels[rows.start] >= 0:
                loss = _trades(logits, labels[rows], weights[rows])
            else:
                loss = _loss(logits, labels[rows], weights[rows], pairs)
            self._optimiser.zero_grad()
            torch.autograd.backward(loss)
            self._optimiser.step()
            if self._frozen:
                first[:, self._frozen] = frozen
            total += loss.detach()
        return total.item()

    def _run(self, inputs: Tensor) -> Tensor:
        """Logits of shape (rows, outputs)."""
        architecture = self._architecture
        if not len(inputs):
            return inputs[:, :1].expand(0, architecture.outputs)
        try:
            outputs = modules.outputs_of(self._module, inputs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise RunError(
                "model_failed", f"The model raised {type(error).__name__}: {error}"
            ) from error
        return modules.as_logits(outputs) if architecture.probabilities else outputs


def _get(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()


def _trades(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    own, copy = logits[::2].log_softmax(1), logits[1::2].log_softmax(1)
    entropies = functional.nll_loss(own, labels[::2], reduction="none")
    return entropies @ weights[::2] + (own.exp() * (own - copy)).sum(1) @ weights[1::2]


def _loss(logits: Tensor, labels: Tensor, weights: Tensor, pairs: int) -> Tensor:
    paired = 2 * pairs
    entropies = functional.cross_entropy(logits[paired:], labels[paired:], reduction="none")
    loss = entropies @ weights[paired:]
    if pairs:
        differences = logits[0:paired:2] - logits[1:paired:2]
        loss = loss + (differences.amax(1) - differences.amin(1)) @ weights[0:paired:2]
    return loss
