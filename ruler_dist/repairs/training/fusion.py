"""Algorithm 2 of the RULER paper: batches of originals with a capped share of instances."""

import bisect
import math
from collections import ChainMap

import numpy as np

from ruler_dist.core.arrays import Ints, Mask, take
from ruler_dist.engines.objectives import Batches
from ruler_dist.repairs.training.blocks import SearchedBlock
from ruler_dist.runtime.role import Role, timed


class Fusion(Role):
    """Queues the originals that the generators deliver, and cuts the queue into batches.

    It keeps nothing between rounds, so a round that is done again cannot count twice.
    """

    @timed
    def fuse(
        self, batch_rows: int, eta: float, *deliveries: dict[int, SearchedBlock]
    ) -> Batches | None:
        """One round's batches, in block order whichever generator searched what."""
        delivered = ChainMap(*deliveries)
        cuts = [cut(delivered[number], batch_rows, eta) for number in sorted(delivered)]
        if not cuts:
            return None
        sizes = np.concatenate([np.diff(each.starts) for each in cuts])
        joined = Batches._make(map(np.concatenate, zip(*cuts, strict=True)))
        return joined._replace(starts=np.cumsum([0, *sizes]))


def cut(block: SearchedBlock, batch_rows: int, eta: float) -> Batches:
    """A block's batches. An original counts as one row, whatever its objective adds to it."""
    size, original_size = block.instances.rows.shape[1], block.originals.rows.shape[1]
    batch_of, admitted = _assign(block.found, size, batch_rows, eta)
    owners = np.concatenate([batch_of[admitted].repeat(size), batch_of.repeat(original_size)])
    order, kept = np.argsort(owners, kind="stable"), np.flatnonzero(admitted[block.found])
    rows, targets, weights = (
        take(
            np.concatenate([each.reshape(-1, *own.shape[2:]) for each in (take(found, kept), own)]),
            order,
        )
        for found, own in zip(block.instances, block.originals, strict=True)
    )
    instances = size * np.bincount(batch_of[admitted], minlength=batch_of[-1] + 1)
    return Batches(rows, targets, weights, np.cumsum([0, *np.bincount(owners)]), instances)


def _assign(found: Mask, size: int, batch_rows: int, eta: float) -> tuple[Ints, Mask]:
    """Each original's batch, and whether its instance, of ``size`` rows, joins it there.

    Originals are taken in order, each with its instance while the cap and the batch have room.
    It is no compiled kernel, since loading Numba would take the actor longer than all its work.
    """
    indices = np.flatnonzero(found)
    # Where each instance would end in an endless batch without a cap.
    ends, finders = (indices + 1 + size * np.arange(1, len(indices) + 1)).tolist(), indices.tolist()
    most = math.floor(eta * batch_rows) // size if size else len(found)
    admitted, lengths, head = np.zeros(len(found), np.bool_), [], 0
    while head < len(found):
        first = bisect.bisect_left(finders, head)
        fitting = bisect.bisect_right(ends, head + size * first + batch_rows) - first
        count = min(most, fitting)
        originals = min(batch_rows - size * count, len(found) - head)
        # The block's last batch may be short, and is then held to the cap of its own length.
        while size * count > math.floor(eta * (originals + size * count)):
            count -= 1
        admitted[indices[first : first + count]] = True
        lengths.append(originals)
        head += originals
    return np.arange(len(lengths)).repeat(lengths), admitted
