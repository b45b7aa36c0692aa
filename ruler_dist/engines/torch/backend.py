"""The torch backend: the reference, on the CPU or on a GPU."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ruler_dist.core.arrays import Array, Floats
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.task import not_finite, per_class
from ruler_dist.engines.base import Differentiable, Inspectable, Learner
from ruler_dist.engines.networks.mlp import MLP, State
from ruler_dist.engines.networks.torch import modules
from ruler_dist.engines.networks.torch.signature import Adapter, as_tensors
from ruler_dist.engines.networks.torch.standalone import Encoder
from ruler_dist.engines.objectives import Adam, Batches, Objective
from ruler_dist.engines.spec import ModelSpec, ModuleSpec
from ruler_dist.engines.torch.draws import draw
from ruler_dist.engines.torch.failures import BACKWARD, blaming, within_memory
from ruler_dist.engines.torch.graphs import Graphed
from ruler_dist.engines.torch.training import TrainingSteps, padded_batches
from ruler_dist.engines.torch_settings import use_exact_settings

# Torch's rounding depends on the batch size and the thread count, so both are fixed.
_CHUNK_ROWS = 4096
_DEVICE_CHUNK_ROWS = 262_144
_CHUNK_CELLS = 1 << 21
_DEVICE_CHUNK_CELLS = 1 << 26
# Each graph keeps its own memory.
_MOST_GRAPHS = 6


class TorchBackend(Differentiable, Inspectable, Learner):
    """The module stays in eval mode, in training too.

    What is repaired is then the function that will be deployed. Under dropout or batch statistics,
    the two rows of a pair would differ by chance, and uniform draws would spoil the running means.

    Each method answers NumPy arrays with arrays, and tensors with tensors. Algorithms get tensors
    from ``run`` where the replica ``stays_on_device``.
    """

    def __init__(self, spec: ModelSpec, architecture: MLP | ModuleSpec) -> None:
        super().__init__(spec)
        use_exact_settings()
        self._device, self._architecture = spec.placement.device, architecture
        self._chunk = spec.placement.chunk_rows or _chunk_rows(architecture, self._device)
        self.stays_on_device = self._device != "cpu"
        if self.stays_on_device:
            self.variants_per_call, self.draws_per_call = 1 << 21, 8 * self.draws_per_call
        self._graphs: dict[object, Graphed] = {}
        self._constants: dict[object, Tensor] = {}
        self._finite = self._tensor(np.array(True))
        self._grid = [*map(self._tensor, self.domain.even)]
        self._listed = {n: self._tensor(points) for n, points in self.domain.listed.items()}
        self._encode = Encoder(spec.encoding).to(self._device)
        self._module: torch.nn.Module
        self._prepare: Callable[[Floats], Any] | None = None
        if isinstance(architecture, MLP):
            self._module, self._parameters = modules.mlp_module(architecture, self._device)
        else:
            own = modules.build(architecture.builder, device=self._device)
            self._module, self._parameters = Adapter(own, architecture.signature), own.state_dict()
            self._prepare = architecture.signature.prepare
            self.stays_on_device &= self._prepare is None
        self._is_recurrent = any(map(_is_recurrent, self._module.modules()))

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
        own, settings = self._tensor(rows), self._table(rows, table)
        return _like(rows, self.varied(self.logits, own, settings, self._chunk))

    @within_memory("repair.block_rows")
    @torch.enable_grad()
    def loss_gradient(self, rows: Array, labels: Array) -> tuple[Array, Array]:
        inputs = self._tensor(rows).detach().requires_grad_()
        logits = self._run(self._feed(inputs), len(inputs))
        loss = functional.cross_entropy(per_class(logits), self._tensor(labels), reduction="sum")
        with blaming(BACKWARD):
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
        with blaming(BACKWARD):
            (gradient,) = torch.autograd.grad(total, inputs, materialize_grads=True)
        return _get(gradient)

    def decide(self, logits: Array) -> Array:
        if not isinstance(logits, Tensor):
            return super().decide(logits)
        # To look at the logits now would wait for the device, so ``run`` does.
        self._finite &= logits.isfinite().all()
        return self.task.decide(logits)

    @within_memory("model.chunk_rows, or repair.block_rows")
    def run(
        self, work: Callable[..., tuple[Array, ...]], *arrays: Array, **fixed: Any
    ) -> tuple[Any, ...]:
        # A list is there to be filled, step by step, on the host.
        if not self.stays_on_device or any(isinstance(each, list) for each in fixed.values()):
            return work(self, *arrays, **fixed)
        key = work, *(tuple(each.shape) for each in arrays), *fixed.items()
        graphed = self._graphs.pop(key, None) or Graphed(functools.partial(work, self, **fixed))
        self._graphs = dict([*self._graphs.items(), (key, graphed)][-_MOST_GRAPHS:])
        *results, is_finite = fetch(*graphed(*map(self._tensor, arrays)), self._finite)
        if not is_finite:
            self._finite.fill_(True)
            raise not_finite()
        return tuple(results)

    def constant(self, array: NDArray[Any]) -> Array:
        if not self.stays_on_device:
            return array
        if (key := (array.shape, array.dtype, array.tobytes())) not in self._constants:
            self._constants[key] = self._tensor(array)
        return self._constants[key]

    def draw(self, stream: Stream, start: int, stop: int) -> Array:
        if self.stays_on_device and not self.domain.is_double:
            return draw(self._grid, self._listed, stream, start, stop)
        return super().draw(stream, start, stop)

    def select(self, items: Array, needed: Callable[[Array], Array]) -> Array:
        return items if isinstance(items, Tensor) else super().select(items, needed)

    def start_training(self, objective: Objective, adam: Adam, saved: State) -> None:
        if "mean" in saved and isinstance(self._architecture, MLP):  # The fused backend saved it.
            from ruler_dist.engines.fused.backend import FusedBackend

            fused = FusedBackend(self.spec, self._architecture)
            fused.start_training(objective, adam, saved)
            saved = fused.optimiser_for_torch()
        scales = [(self._parameters[k].detach(), self._tensor(v)) for k, v in adam.scales.items()]
        self._steps = TrainingSteps(
            self._module, objective, adam.weight_decay, scales, self._run, self.group
        )
        self._steps.restore({name: self._tensor(array) for name, array in saved.items()})

    def optimiser(self) -> State:
        return {name: _get(each).copy() for name, each in self._steps.saved().items()}

    @within_memory("repair.batch_rows, or repair.blocks_per_round")
    @torch.enable_grad()
    def train(self, batches: Batches, rate: float) -> float:
        if self.group is not None:  # Its sums pass through the host, so no graph can hold them.
            batches = batches.slice(self.group.rank, self.group.size)
        elif self.stays_on_device:
            rows, *rest = map(self._tensor, padded_batches(batches))
            return float(fetch(self._steps.masked(self._feed(rows), *rest, rate=rate))[0])
        fed, targets, weights = (
            self._feed(self._tensor(batches.rows)),
            *map(self._tensor, batches[1:3]),
        )
        return self._steps.sliced(fed, targets, weights, batches, rate).item()

    def _tensor(self, array: Array) -> Tensor:
        # Always a copy: arrays from Ray are read-only, and alignment can change the rounding.
        return array if isinstance(array, Tensor) else torch.tensor(array, device=self._device)

    def _table(self, rows: Array, table: Array) -> Tensor:
        """Work on tensors may be replayed as a graph, and then can copy nothing from the host."""
        is_fixed = isinstance(rows, Tensor) and isinstance(table, np.ndarray)
        return self._tensor(self.constant(table) if is_fixed else table)

    @contextmanager
    def _exact_cudnn(self) -> Iterator[None]:
        """cuDNN rounds to TF32 by default, and has no backward pass for an RNN in eval mode."""
        cudnn: Any = torch.backends.cudnn
        was = cudnn.enabled, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
        cudnn.enabled &= not (self._is_recurrent and torch.is_grad_enabled())
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
        try:
            yield
        finally:
            cudnn.enabled, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = was

    def _feed(self, rows: Tensor) -> Any:
        if self._prepare is None:
            return self._encode(rows)
        with blaming("model.prepare"):
            return as_tensors(self._prepare(_get(rows)), self._device) if len(rows) else None

    def _run(self, fed: Any, rows: int) -> Tensor:
        """Logits of shape (rows, outputs)."""
        architecture = self._architecture
        if not rows:
            return torch.empty(0, architecture.outputs, device=self._device)
        exact = nullcontext() if self._device == "cpu" else self._exact_cudnn()
        with blaming("The model"), exact:
            outputs = modules.outputs_of(self._module, fed)
        return modules.as_logits(outputs) if architecture.probabilities else outputs


def _chunk_rows(architecture: MLP | ModuleSpec, device: str) -> int:
    """Fewer for a network whose activations would outgrow the cache, or a card's memory."""
    widest = max(architecture.widths) if isinstance(architecture, MLP) else architecture.widest
    if device != "cpu":
        return min(_DEVICE_CHUNK_ROWS, max(256, _DEVICE_CHUNK_CELLS // widest // 64 * 64))
    if isinstance(architecture, MLP) or widest <= _CHUNK_CELLS // _CHUNK_ROWS:
        return _CHUNK_ROWS
    return max(256, _CHUNK_CELLS // widest // 64 * 32)


def _is_recurrent(module: torch.nn.Module) -> bool:
    """In an exported program, only the code of its graph shows that."""
    is_called = re.search(r"aten\.(lstm|gru|rnn)", str(getattr(module, "code", "")))
    return isinstance(module, torch.nn.RNNBase) or bool(is_called)


def _like(given: Array, result: Tensor) -> Array:
    return result if isinstance(given, Tensor) else _get(result)


def fetch(*tensors: Tensor) -> list[NDArray[Any]]:
    """The one wait for the device, at the end of a block."""
    return [*map(_get, tensors)]


def _get(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
