"""How an epoch is cut into blocks and rounds. The worker count plays no part."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ruler_dist.core.arrays import Floats, Mask


@dataclass(frozen=True)
class Block:
    """Places ``start`` to ``stop`` of an epoch's shuffled originals."""

    epoch: int
    number: int
    start: int
    stop: int


@dataclass(frozen=True)
class Round:
    """The blocks that are searched with one version of the weights.

    ``progress`` is the share of all epochs that is done when the round starts.
    """

    epoch: int
    blocks: tuple[Block, ...]
    progress: float
    ends_epoch: bool


class Examples(NamedTuple):
    """Things to train on, of k rows each: (n, k, features), (n, k, targets) and (n, k)."""

    rows: Floats
    targets: Floats
    weights: Floats


@dataclass(frozen=True)
class SearchedBlock:
    """A block's originals, and an instance for each of those that ``found`` marks, in order."""

    originals: Examples
    found: Mask
    instances: Examples


@dataclass(frozen=True)
class Schedule:
    rows: int
    epochs: int
    block_rows: int
    blocks_per_round: int

    def rounds(self, done: int = 0) -> Iterator[Round]:
        """Those that follow the first ``done``."""
        starts = range(0, self.rows, self.block_rows)
        per_epoch = math.ceil(len(starts) / self.blocks_per_round)
        for count in range(done, self.epochs * per_epoch):
            epoch, first = count // per_epoch, count % per_epoch * self.blocks_per_round
            blocks = tuple(
                Block(epoch, number, start, min(start + self.block_rows, self.rows))
                for number, start in enumerate(starts[first : first + self.blocks_per_round], first)
            )
            progress = (epoch + blocks[0].start / self.rows) / self.epochs
            yield Round(epoch, blocks, progress, blocks[-1].stop == self.rows)
