"""The torch backend: the reference, on the CPU or on a GPU."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ruler_dist.backends.base import Differentiable, Inspectable, Learner
from ruler_dist.backends.objectives import Adam, Batches, Objective
from ruler_dist.backends.torch.draws import draw
from ruler_dist.backends.torch.losses import LOSSES
from ruler_dist.backends.torch_threads import use_one_thread
from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.errors import RunError
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.task import not_finite, per_class
from ruler_dist.models import modules
from ruler_dist.models.mlp import MLP, State
from ruler_dist.models.signature import Adapter, as_tensors
from ruler_dist.models.spec import ModelSpec, ModuleSpec
from ruler_dist.models.standalone import Encoder

# Torch's rounding depends on the batch size and the thread count, so both are fixed.
_CHUNK_ROWS = {"cpu": 4096, "cuda": 262_144}


@contextmanager
def within_memory(setting: str) -> Iterator[None]:
    """``setting`` is the one that sets how much this work holds at once."""
    try:
        yield
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        raise RunError(
            "out_of_memory",
            f"The GPU ran out of memory. Lower {setting}, or --workers if several share a GPU.",
        ) from error


class TorchBackend(Differentiable, Inspectable, Learner):
    """The module stays in eval mode, in training too.

    What is repaired is then the function that will be deployed. Under dropout or batch statistics,
    the two rows of a pair would differ by chance, and uniform draws would spoil the running means.

    Each method answers NumPy arrays with arrays, and tensors with tensors. Algorithms get tensors
    from ``put`` where the replica ``stays_on_device``.
    """

    def __init__(self, spec: ModelSpec, architecture: MLP | ModuleSpec) -> None:
        super().__init__(spec)
        use_one_thread()
        self._device, self._architecture = spec.placement.device, architecture
        self._chunk = spec.placement.chunk_rows or _CHUNK_ROWS[self._device]
        self.stays_on_device = self._device != "cpu"
        if self.stays_on_device:
            self.variants_per_call, self.draws_per_call = 1 << 21, 65_536
        self._finite = self._tensor(np.array(True))
        domain = self.domain
        self._grid = [*map(self._tensor, (domain.sizes, domain.low, domain.high, domain.step))]
        self._encode = Encoder(spec.encoding).to(self._device)
        self._module: torch.nn.Module
        self._prepare: Callable[[Floats], Any] | None = None
        if isinstance(architecture, MLP):
            self._module, self._parameters = modules.mlp_module(architecture)
            self._module.to(self._device)
        else:
            own = modules.build(architecture.builder, device=self._device)
            self._module, self._parameters = Adapter(own, architecture.signature), own.state_dict()
            self._prepare = architecture.signature.prepare
            self.stays_on_device &= self._prepare is None

    @torch.no_grad()
    def load(self, state: State) -> None:
        for key, parameter in self._parameters.items():
            if self._device == "cpu":
                _get(parameter)[...] = state[key]  # A view, which saves a copy.
            else:
                parameter.copy_(self._tensor(state[key]))

    def state(self) -> State:
        return {key: _get(parameter).copy() for key, parameter in self._parameters.items()}

    @within_memory("model.chunk_rows")
    @torch.no_grad()
    def logits(self, rows: Array) -> Array:
        chunks = torch.split(self._tensor(rows), self._chunk)
        return _like(rows, torch.cat([self._run(self._feed(each), len(each)) for each in chunks]))

    @within_memory("model.chunk_rows")
    def variant_logits(self, rows: Array, table: Floats) -> Array:
        own, settings = self._tensor(rows), self._tensor(table)
        return _like(rows, self.varied(self.logits, own, settings, self._chunk))

    @within_memory("repair.block_rows")
    @torch.enable_grad()
    def loss_gradient(self, rows: Array, labels: Array) -> tuple[Array, Array]:
        inputs = self._tensor(rows).detach().requires_grad_()
        logits = self._run(self._feed(inputs), len(inputs))
        loss = functional.cross_entropy(per_class(logits), self._tensor(labels), reduction="sum")
        # An embedding passes no gradient to its input.
        (gradient,) = torch.autograd.grad(loss, inputs, materialize_grads=True)
        return _like(rows, logits.detach()), _like(rows, gradient)

    @torch.enable_grad()
    def activation_gradient(self, rows: Floats, loss: Callable[[list[Any]], Any]) -> Floats:
        """A hidden layer's activations are what a Linear layer, but for the first, is given."""
        inputs, seen = self._tensor(rows).requires_grad_(), list[Tensor]()
        layers = [each for each in self._module.modules() if isinstance(each, torch.nn.Linear)]
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, x: seen.append(x[0])))
            self._run(self._feed(inputs), len(inputs))
        total = loss([each.flatten(1) for each in seen[1:]])
        return _get(torch.autograd.grad(total, inputs, materialize_grads=True)[0])

    def decide(self, logits: Array) -> Array:
        if not isinstance(logits, Tensor):
            return super().decide(logits)
        # To look at the logits now would wait for the device, so ``get`` does.
        self._finite &= logits.isfinite().all()
        return self.task.decide(logits)

    def put(self, array: Array) -> Array:
        return self._tensor(array) if self.stays_on_device else array

    def get(self, array: Array) -> NDArray[Any]:
        if isinstance(array, Tensor) and not self._finite:
            self._finite.fill_(True)
            raise not_finite()
        return _get(array) if isinstance(array, Tensor) else np.asarray(array)

    def draw(self, stream: Stream, start: int, stop: int) -> Array:
        if self.stays_on_device and not self.domain.is_double:
            return draw(self._grid, stream, start, stop)
        return self.put(super().draw(stream, start, stop))

    def select(self, items: Array, needed: Callable[[Array], Array]) -> Array:
        return items if isinstance(items, Tensor) else super().select(items, needed)

    def start_training(self, objective: Objective, adam: Adam, saved: State) -> None:
        self._objective = objective
        self._scales = [
            (self._parameters[k].detach(), self._tensor(v)) for k, v in adam.scales.items()
        ]
        learning = [each for each in self._module.parameters() if each.requires_grad]
        self._optimiser = torch.optim.Adam(learning, weight_decay=adam.weight_decay, fused=True)
        for name, array in saved.items():
            place, _, key = name.partition(".")
            self._optimiser.state[learning[int(place)]][key] = self._tensor(array)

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
        inputs = self._feed(self._tensor(batches.rows))
        targets, weights = self._tensor(batches.targets), self._tensor(batches.weights)
        total = torch.zeros((), device=self._device)
        for (start, stop), count in zip(
            itertools.pairwise(batches.starts.tolist()), batches.instances.tolist(), strict=True
        ):
            batch = (
                self._run(modules.rows_of(inputs, slice(start, stop)), stop - start),
                targets[start:stop],
                weights[start:stop],
            )
            loss = LOSSES[self._objective.originals](*(each[count:] for each in batch))
            if count:
                loss = loss + LOSSES[self._objective.instances](*(each[:count] for each in batch))
            self._optimiser.zero_grad()
            torch.autograd.backward(loss)
            earlier = [parameter.clone() for parameter, _ in self._scales]
            self._optimiser.step()
            for (parameter, scale), was in zip(self._scales, earlier, strict=True):
                torch.lerp(was, parameter, scale, out=parameter)
            total += loss.detach()
        return total.item()

    def _tensor(self, array: Array) -> Tensor:
        # Always a copy: arrays from Ray are read-only, and alignment can change the rounding.
        return array if isinstance(array, Tensor) else torch.tensor(array, device=self._device)

    def _feed(self, rows: Tensor) -> Any:
        if self._prepare is None:
            return self._encode(rows)
        with _blaming("model.prepare"):
            return as_tensors(self._prepare(_get(rows)), self._device) if len(rows) else None

    def _run(self, fed: Any, rows: int) -> Tensor:
        """Logits of shape (rows, outputs)."""
        architecture = self._architecture
        if not rows:
            return torch.empty(0, architecture.outputs, device=self._device)
        with _blaming("The model"):
            outputs = modules.outputs_of(self._module, fed)
        return modules.as_logits(outputs) if architecture.probabilities else outputs


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        if _is_out_of_memory(error):
            raise
        raise RunError(
            "model_failed", f"{culprit} raised {type(error).__name__}: {error}"
        ) from error


def _is_out_of_memory(error: Exception) -> bool:
    """CUDA and cuBLAS report it in their own words while they start."""
    is_told = "CUDA error: out of memory" in str(error) or "CUBLAS_STATUS_ALLOC_FAILED" in str(
        error
    )
    return isinstance(error, torch.OutOfMemoryError) or is_told


def _like(given: Array, result: Tensor) -> Array:
    return result if isinstance(given, Tensor) else _get(result)


def _get(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
