"""Counting domain draws on a GPU. They are made there, and only their counts come back."""

import torch
from torch import Tensor

from ruler_dist.backends.placement import Replica
from ruler_dist.backends.torch.backend import TorchBackend, within_memory
from ruler_dist.core.arrays import Ints
from ruler_dist.core.randomness import Stream


@torch.no_grad()
def count_draws(replica: Replica, stream: Stream, start: int, stop: int) -> tuple[Ints, Ints]:
    """The IDIs for each attribute set, and the predictions of each class."""
    engine, variants = replica.engine, replica.variants
    assert isinstance(engine, TorchBackend)
    with within_memory("model.chunk_rows"):
        rows = draw(replica, stream, start, stop)
        own = engine.decide(engine.forward(rows))

        def differs(which: Tensor, table: Tensor) -> Tensor:
            found = torch.zeros(len(which), dtype=torch.bool, device=rows.device)
            for logits in engine.vary(rows[which], table):
                found |= (engine.decide(logits) != own[which]).any(dim=0)
            return found

        every = torch.arange(len(rows), device=rows.device)
        together = differs(every, engine.put(variants.full_table))
        # A draw lies on the grid, so without links an attribute's variants are among those of all.
        suspects = every if len(variants.varying) > len(variants.sensitive) else every[together]
        alone = [differs(suspects, engine.put(table)) for table in variants.single_tables]
        for found in alone:
            together[suspects] |= found
        idis = torch.stack([found.sum() for found in (*alone, together)])
        engine.check_finite()
        return idis.cpu().numpy(), own.bincount(minlength=replica.classes).cpu().numpy()


def draw(replica: Replica, stream: Stream, start: int, stop: int) -> Tensor:
    """``Domain.draw`` in torch, bit for bit. Signed integers wrap around as unsigned ones do."""
    engine, domain = replica.engine, replica.domain
    assert isinstance(engine, TorchBackend)
    sizes, low, high, step = map(engine.put, (domain.sizes, domain.low, domain.high, domain.step))
    counters = torch.arange(start * len(low), stop * len(low), device=low.device) + 1
    z = counters * _signed(0x9E3779B97F4A7C15) + _signed(stream.key)
    z = (z ^ _shifted(z, 30)) * _signed(0xBF58476D1CE4E5B9)
    z = (z ^ _shifted(z, 27)) * _signed(0x94D049BB133111EB)
    uniform = _shifted(z ^ _shifted(z, 31), 11).double().view(-1, len(low)) * 2.0**-53
    return torch.minimum(low + (uniform * sizes).floor() * step, high).float()


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _shifted(numbers: Tensor, bits: int) -> Tensor:
    return (numbers >> bits) & ((1 << (64 - bits)) - 1)
