"""Finding where some columns enter a module that has no graph, by watching its embeddings.

This is a trial on a few rows. It can guide a repair, and it proves nothing.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ruler_dist.engines.networks.entries import Columns, Entry
from ruler_dist.engines.networks.torch.modules import outputs_of
from ruler_dist.engines.networks.torch.signature import Adapter


@torch.no_grad()
def looked_up(adapter: Adapter, columns: Columns) -> list[Entry] | None:
    """The embeddings that a column indexes, if the output is the same once each has equal rows.

    The module is changed.
    """
    inputs = torch.tensor(columns.inputs[: columns.cycle], dtype=torch.float32)
    own, tables = inputs[:, torch.tensor(columns.marked & ~columns.linked)].T, set[nn.Module]()

    def watch(table: nn.Module, given: tuple[Tensor, ...]) -> None:
        if given and any(given[0].flatten().equal(each.to(given[0].dtype)) for each in own):
            tables.add(table)

    named = {
        key: each for key, each in adapter.adapted.named_modules() if type(each) is nn.Embedding
    }
    for each in named.values():
        each.register_forward_pre_hook(watch)
    adapter(inputs.clone())
    entries = []
    for key, table in named.items():
        if table in tables:
            table.weight[:] = table.weight.mean(0)
            entries.append(
                Entry("embedding", f"{key}.weight", np.ones(table.weight.shape, np.bool_))
            )
    outputs = outputs_of(adapter, inputs)
    return entries if entries and torch.allclose(outputs, outputs[:1], atol=1e-6) else None
