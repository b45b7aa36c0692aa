"""The generator: a replica that searches blocks for a repair, and counts for an estimate."""

from collections.abc import Iterable, Sequence

from ruler_dist.data.rows import Rows
from ruler_dist.measure.tally import Tally, tally_rows
from ruler_dist.models.engine import Blueprint
from ruler_dist.models.replica import Replica
from ruler_dist.models.stack import State
from ruler_dist.training.blocks import Block, Searched
from ruler_dist.training.methods.base import Method


class Generator:
    """Each call brings its own weights, so its result never depends on the calls before it."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._replica = Replica(blueprint)
        self._blocks = 0

    def search(
        self, weights: State, method: Method, training: Rows, blocks: Sequence[Block]
    ) -> dict[int, Searched]:
        """What the method finds in each block, by block number."""
        self._replica.engine.load(weights)
        results = {}
        for block in blocks:
            epoch = method.stream.child(block.epoch)
            originals = training[epoch.shuffled(len(training), block.start, block.stop)]
            results[block.number] = method.search(
                self._replica, originals, epoch.child(block.number)
            )
            self._blocks += 1
        return results

    def tally(self, weights: State, task: Iterable[Rows]) -> Tally:
        self._replica.engine.load(weights)
        return sum((tally_rows(self._replica, rows) for rows in task), Tally.zero(self._replica))

    def blocks_done(self) -> int:
        return self._blocks
