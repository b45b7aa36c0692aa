"""The generator: a replica that searches blocks for a repair, and counts for an estimate."""

import time
from collections.abc import Sequence

from ruler_dist.core.randomness import Stream
from ruler_dist.data.partitions import Partition, Spool
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.repairs.training.blocks import Block, SearchedBlock
from ruler_dist.repairs.training.method import Method
from ruler_dist.runtime.role import timed


class Generator(Evaluator):
    """An evaluator that also searches the blocks of a repair."""

    def __init__(self) -> None:
        super().__init__()
        self._spools: dict[int, Spool] = {}
        self._pace = 0.0

    def pace(self) -> float:
        """The seconds that its last block took."""
        return self._pace

    @timed
    def search(
        self,
        weights: State | None,
        method: Method,
        training: Rows | Partition,
        blocks: Sequence[Block],
    ) -> dict[int, SearchedBlock]:
        """What the method finds in each block, by block number."""
        results = {}
        for block in blocks:
            started = time.perf_counter()
            if weights is not None:
                self._replica.load(weights)
            epoch = method.stream.child(block.epoch)
            if len(originals := self._originals(training, epoch, block)):
                stream = epoch.child(block.number)
                results[block.number] = method.search(self._replica, originals, stream)
            self._work.blocks += 1
            self._pace = time.perf_counter() - started
        return results

    def _originals(self, training: Rows | Partition, epoch: Stream, block: Block) -> Rows:
        if isinstance(training, Rows):
            return training[epoch.shuffled(len(training), block.start, block.stop)]
        if training.number not in self._spools:
            self._spools[training.number] = Spool(training)
        return self._spools[training.number].block(epoch, block.number)
