"""The arrays that the kernels read, on their device, and a method to launch each kernel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.task import Task, not_finite
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.networks.torch.standalone import Encoder
from ruler_dist.engines.triton import kernels
from ruler_dist.engines.triton.packing import Packing, grid_of


class Launches:
    def __init__(self, packing: Packing, variants: Variants, task: Task, device: str) -> None:
        self._packing, self._shape, self._device = packing, packing.shape, device
        self._cut = task.cut
        self._layout = tuple(map(self._tensor, (packing.columns, packing.effects)))
        self._encode = Encoder(packing.of_settings).to(device)
        self._slots = self._tensor(packing.of_settings.source)
        self._grid = tuple(map(self._tensor, grid_of(variants.domain)))
        tables = [variants.table([]), *variants.single_tables, variants.full_table]
        self._table = self._encoded(self._tensor(np.concatenate(tables)))
        self._ends = self._tensor(np.cumsum([*map(len, tables)], dtype=np.int32)[1:])
        self._weights: Tensor | None = None

    def load(self, state: State) -> None:
        weights = self._tensor(self._packing.weights(state))
        # A CUDA graph goes on reading the memory that it was captured with.
        self._weights = weights if self._weights is None else self._weights.copy_(weights)

    def variant_logits(self, rows: Tensor, table: Tensor) -> Tensor:
        """Shape (variants, rows, outputs). It waits for nothing."""
        out = rows.new_empty(len(table), len(rows), self._shape.outputs)
        grid = _programs(len(rows)), -(-len(table) // kernels.SETTINGS_PER_PROGRAM.value)
        arguments = rows.contiguous(), len(rows), self._encoded(table), len(table), out
        self._launch(kernels.variant_logits, grid, *arguments)
        return out

    def find_idis(self, rows: Floats) -> tuple[Ints, Mask]:
        out = torch.empty(self._shape.sets + 1, len(rows), dtype=torch.int8, device=self._device)
        self._judge(self._tensor(rows).contiguous(), 0, len(rows), out, drawn=False)
        results = out.cpu().numpy()
        if (results[-1] < 0).any():
            raise not_finite()
        return results[-1].astype(np.int64), results[:-1] > 0

    def count_draws(self, stream: Stream, start: int, stop: int) -> tuple[Ints, Ints]:
        """By class, and the IDIs by attribute set."""
        sets, classes = self._shape.sets, max(2, self._shape.outputs)
        out = torch.zeros(sets + 1 + classes, dtype=torch.int64, device=self._device)
        key = self._tensor(np.array([stream.key], np.uint64).view(np.int64))
        self._judge((*self._grid, key), start, stop, out, drawn=True)
        counts = out.cpu().numpy()
        if counts[sets]:
            raise not_finite()
        return counts[sets + 1 :], counts[:sets]

    def _encoded(self, table: Tensor) -> Tensor:
        values = table[:, self._slots]
        return torch.where(values.isnan(), values, self._encode(table)).contiguous()

    def _judge(self, rows: Any, start: int, stop: int, out: Tensor, *, drawn: bool) -> None:
        arguments = rows, start, stop, self._table, self._ends, self._cut, out
        self._launch(kernels.find_idis, (_programs(stop - start),), *arguments, DRAWN=drawn)

    def _launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **fixed: Any) -> None:
        if all(grid):
            net = self._weights, *self._layout
            kernel[grid](net, *arguments, SHAPE=self._shape, **fixed, **kernels.OPTIONS)

    def _tensor(self, array: Any) -> Tensor:
        return torch.tensor(array, device=self._device)


def _programs(rows: int) -> int:
    return int(-(-rows // kernels.ROWS.value))
