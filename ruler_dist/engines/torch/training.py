"""Training steps in torch: on slices of the batches, or at one shape for a device to replay."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ruler_dist.core.arrays import Floats
from ruler_dist.engines.networks.torch.modules import rows_of
from ruler_dist.engines.objectives import Batches, Objective
from ruler_dist.engines.torch.failures import BACKWARD, blaming
from ruler_dist.engines.torch.graphs import Graphed
from ruler_dist.engines.torch.losses import LOSSES
from ruler_dist.engines.trainer_group import Group


class TrainingSteps:
    """``scales`` pairs some parameters with what multiplies their steps. ``run`` gives logits."""

    def __init__(
        self,
        module: nn.Module,
        objective: Objective,
        weight_decay: float,
        scales: list[tuple[Tensor, Tensor]],
        run: Callable[[Any, int], Tensor],
        group: Group | None,
    ) -> None:
        self._losses, self._scales, self._run = [*map(LOSSES.__getitem__, objective)], scales, run
        self._learning = [each for each in module.parameters() if each.requires_grad]
        device, self._group = self._learning[0].device, group
        # A graph reads its rate from a tensor.
        rate = torch.zeros((), device=device) if (is_cuda := device.type == "cuda") else 0.0
        # The fused step walks through memory, so it would pair the elements of a transposed
        # parameter with those of other places in its gradient and its moments.
        is_plain = all(each.is_contiguous() for each in self._learning)
        self._adam = torch.optim.Adam(
            self._learning,
            rate,
            weight_decay=weight_decay,
            fused=is_plain and device.type != "meta",
            capturable=is_cuda,
        )
        self._graphs: dict[object, Graphed] = {}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in saved.items():
            index, _, key = name.partition(".")
            self._adam.state[self._learning[int(index)]][key] = tensor

    def saved(self) -> dict[str, Tensor]:
        states = self._adam.state_dict()["state"].items()
        return {f"{index}.{key}": each for index, own in states for key, each in own.items()}

    def sliced(
        self, fed: Any, targets: Tensor, weights: Tensor, batches: Batches, rate: float
    ) -> Tensor:
        """A step for each batch, and the sum of their losses."""
        self._set_rate(rate)
        total, (of_instances, of_originals) = torch.zeros((), device=weights.device), self._losses
        spans = itertools.starmap(slice, itertools.pairwise(batches.starts.tolist()))
        for rows, count in zip(spans, batches.instances.tolist(), strict=True):
            batch = (
                self._run(rows_of(fed, rows), rows.stop - rows.start),
                targets[rows],
                weights[rows],
            )
            loss = of_originals(*(each[count:] for each in batch))
            total += self._step(
                loss + of_instances(*(each[:count] for each in batch)) if count else loss
            )
        return total

    def masked(self, inputs: Tensor, targets: Tensor, weights: Tensor, *, rate: float) -> Tensor:
        """The same, for ``padded_batches``."""
        self._set_rate(rate)
        if (step := self._graphs.get(inputs.shape[1:])) is None:
            step = self._graphs[inputs.shape[1:]] = Graphed(self._masked_step, self._state)
        total = torch.zeros((), device=inputs.device)
        for batch in zip(inputs, targets, weights, strict=True):
            total += step(*batch)[0]
        return total

    def _masked_step(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor]:
        logits = self._run(inputs, len(inputs))
        terms = [
            loss(logits, targets, own) for loss, own in zip(self._losses, weights, strict=True)
        ]
        return (self._step(terms[0] + terms[1]),)

    def _step(self, loss: Tensor) -> Tensor:
        self._adam.zero_grad()
        with blaming(BACKWARD):
            torch.autograd.backward(loss)
        if self._group is not None:
            loss = self._added_up(loss.detach(), self._group)
        earlier = [parameter.clone() for parameter, _ in self._scales]
        self._adam.step()
        for (parameter, scale), was in zip(self._scales, earlier, strict=True):
            torch.lerp(was, parameter, scale, out=parameter)
        return loss.detach()

    def _added_up(self, loss: Tensor, group: Group) -> Tensor:
        """The whole batch's loss. Its gradients take the place of this slice's."""
        parts = [
            torch.zeros_like(each) if each.grad is None else each.grad for each in self._learning
        ]
        group.add_up(flat := torch.cat([*(each.flatten() for each in parts), loss[None]]))
        *sums, loss = torch.split(flat, [*(each.numel() for each in parts), 1])
        for parameter, gradient in zip(self._learning, sums, strict=True):
            parameter.grad = gradient.view_as(parameter)
        return loss[0]

    def _set_rate(self, rate: float) -> None:
        group = self._adam.param_groups[0]
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def _state(self) -> list[Tensor]:
        return [*(each.detach() for each in self._learning), *self.saved().values()]


def padded_batches(batches: Batches) -> tuple[Floats, Floats, Floats]:
    """Rows and targets of shape (batches, size, ...), and weights of (batches, 2, size).

    The weights are those of the instances, and of the originals. Each is 0 for any other row.
    """
    sizes = np.diff(batches.starts)[:, None]
    offsets = np.arange(-(-int(sizes.max()) // 64) * 64)
    indices = batches.starts[:-1, None] + np.minimum(offsets, sizes - 1)
    is_instance = offsets < batches.instances[:, None]
    parts = np.stack([is_instance, ~is_instance & (offsets < sizes)], axis=1)
    return (
        batches.rows[indices],
        batches.targets[indices],
        batches.weights[indices][:, None] * parts,
    )
