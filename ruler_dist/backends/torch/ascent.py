"""Algorithm 1 on a GPU. A block stays there for every step, and finished rows are masked."""

import torch
from torch import Tensor

from ruler_dist.backends.ascent import Budget, Moves
from ruler_dist.backends.placement import Replica
from ruler_dist.backends.torch.backend import TorchBackend, within_memory
from ruler_dist.core.arrays import Floats, Mask
from ruler_dist.domain.rows import Rows
from ruler_dist.models.standalone import per_class


def ascend_masked(replica: Replica, originals: Rows, budget: Budget) -> tuple[Floats, Mask]:
    """What ``ascend`` gives, with no copy to the host between steps."""
    engine = replica.engine
    assert isinstance(engine, TorchBackend)
    with within_memory("repair.block_rows"):
        start, labels = engine.put(originals.features), engine.put(originals.labels)
        logits, gradient = engine.gradient(start, labels)
        moves = Moves.of(
            replica, originals.features, budget, lambda: gradient.any(dim=0).cpu().numpy()
        )
        unit, low, high = map(engine.put, (moves.unit, moves.low, moves.high))
        tables = [engine.put(table) for table in moves.tables]
        first, points = engine.decide(logits), start
        flipped = torch.zeros_like(first, dtype=torch.bool)
        for _ in range(budget.steps):
            moved = torch.clamp(points + gradient.sign() * unit, low, high)
            engine.links.follow(start, moved)
            for table in tables:
                moved = _highest_loss(engine, moved, labels, table)
            points = torch.where(flipped[:, None], points, moved)
            logits, gradient = engine.gradient(points, labels)
            flipped |= engine.decide(logits) != first
        engine.check_finite()
        return points.cpu().numpy(), flipped.cpu().numpy()


@torch.no_grad()
def _highest_loss(engine: TorchBackend, rows: Tensor, labels: Tensor, table: Tensor) -> Tensor:
    logits = per_class(torch.cat(list(engine.vary(rows, table))).double())
    likelihoods = logits.log_softmax(2).gather(2, labels.expand(len(table), -1)[..., None])
    return engine.links.apply(rows, table[likelihoods[..., 0].argmin(dim=0)])
