"""The generator: a replica that searches blocks for a repair, and counts for an estimate."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ruler_dist.backends.base import ModelSpec
from ruler_dist.backends.placement import Replica
from ruler_dist.core.randomness import Stream
from ruler_dist.data.partitions import Partition, Spool
from ruler_dist.data.shards import Part
from ruler_dist.data.stats import SplitStats, scan_part
from ruler_dist.domain.rows import Rows
from ruler_dist.evaluation.counts import Counts, Task, count_task
from ruler_dist.models.mlp import State
from ruler_dist.runtime.role import Role, timed
from ruler_dist.training.blocks import Block, SearchedBlock
from ruler_dist.training.methods.base import Method

A = TypeVar("A")
T = TypeVar("T")


class Generator(Role):
    """Each call brings its own weights, so its result never depends on the calls before it."""

    def __init__(self) -> None:
        super().__init__()
        self._spools: dict[int, Spool] = {}

    def stats(self, share: float, part: Part) -> SplitStats:
        return scan_part(share, part)

    def setup(self, spec: ModelSpec) -> str:
        """Build the replica, and return its device."""
        self._replica = Replica(spec)
        return self._replica.device

    @timed
    def search(
        self, weights: State, method: Method, training: Rows | Partition, blocks: Sequence[Block]
    ) -> dict[int, SearchedBlock]:
        """What the method finds in each block, by block number."""
        self._replica.engine.load(weights)
        results = {}
        for block in blocks:
            epoch = method.stream.child(block.epoch)
            if len(originals := self._originals(training, epoch, block)):
                stream = epoch.child(block.number)
                results[block.number] = method.search(self._replica, originals, stream)
            self._work.blocks += 1
        return results

    @timed
    def tally(self, weights: State, task: Task) -> Counts:
        self._replica.engine.load(weights)
        tally = count_task(self._replica, task)
        self._work.rows += tally.total
        return tally

    @timed
    def perform(self, work: Callable[[Replica, A], T], task: A) -> T:
        """Lend the replica to some work, which loads the weights that it needs."""
        return work(self._replica, task)

    def _originals(self, training: Rows | Partition, epoch: Stream, block: Block) -> Rows:
        if isinstance(training, Rows):
            return training[epoch.shuffled(len(training), block.start, block.stop)]
        if training.number not in self._spools:
            self._spools[training.number] = Spool(training)
        return self._spools[training.number].block(epoch, block.number)
