"""Algorithm 2 of the RULER paper: batches of originals with a capped share of instances."""

import math
from collections import ChainMap
from dataclasses import dataclass

import numpy as np

from ruler_dist.backends.base import Batches
from ruler_dist.core.arrays import Floats, Ints, Mask
from ruler_dist.core.compiling import kernel
from ruler_dist.domain.rows import UNLABELLED
from ruler_dist.runtime.role import Role, timed
from ruler_dist.training.blocks import SearchedBlock


@dataclass(frozen=True)
class Recipe:
    """What goes into a batch. ``label_weights`` is a row's weight in the loss, by class.

    With ``copy_weights``, every row is followed by its perturbed copy, of that weight.
    """

    batch_rows: int
    eta: float
    label_weights: Floats
    pair_weight: float
    copy_weights: Floats | None = None


class Fusion(Role):
    """Queues the originals that the generators deliver, and cuts the queue into batches.

    It keeps nothing between rounds, so a round that is done again cannot count twice.
    """

    @timed
    def fuse(self, recipe: Recipe, *deliveries: dict[int, SearchedBlock]) -> Batches | None:
        """One round's batches, in block order whichever generator searched what."""
        delivered = ChainMap(*deliveries)
        cuts = [cut(delivered[number], recipe) for number in sorted(delivered)]
        if not cuts:
            return None
        sizes = np.concatenate([np.diff(each.starts) for each in cuts])
        return Batches(
            rows=np.concatenate([each.rows for each in cuts]),
            labels=np.concatenate([each.labels for each in cuts]),
            weights=np.concatenate([each.weights for each in cuts]),
            starts=np.cumsum([0, *sizes]),
            pairs=np.concatenate([each.pairs for each in cuts]),
        )


def cut(block: SearchedBlock, recipe: Recipe) -> Batches:
    """A block's batches. Each lists its instances first, as engines expect of pairs."""
    if recipe.copy_weights is not None:
        return _with_copies(block, recipe, recipe.copy_weights)
    originals, (_, size, width) = block.originals, block.instances.shape
    batch_of, admitted = _assign(block.found, size, recipe.batch_rows, recipe.eta)
    instances = block.instances[admitted[block.found]].reshape(-1, width)
    batches = int(batch_of[-1]) + 1
    if size == 1:
        labels, pairs = originals.labels[admitted], np.zeros(batches, np.int64)
    else:
        labels = np.full(len(instances), UNLABELLED)
        pairs = np.bincount(batch_of[admitted], minlength=batches)
    owners = np.concatenate([batch_of[admitted].repeat(size), batch_of])
    order = np.argsort(owners, kind="stable")
    labels = np.concatenate([labels, originals.labels])[order]
    pair_weight = np.float32(recipe.pair_weight)
    return Batches(
        rows=np.concatenate([instances, originals.features]).take(order, axis=0),
        labels=labels,
        weights=np.where(labels == UNLABELLED, pair_weight, recipe.label_weights[labels]),
        starts=np.cumsum([0, *np.bincount(owners)]),
        pairs=pairs,
    )


def _with_copies(block: SearchedBlock, recipe: Recipe, copy_weights: Floats) -> Batches:
    rows, labels = block.originals.features, block.originals.labels
    starts = np.append(np.arange(0, len(rows), recipe.batch_rows), len(rows))
    return Batches(
        rows=np.concatenate([rows[:, None], block.instances], axis=1).reshape(-1, rows.shape[1]),
        labels=labels.repeat(2),
        weights=np.column_stack([recipe.label_weights[labels], copy_weights[labels]]).ravel(),
        starts=2 * starts,
        pairs=np.diff(starts),
    )


@kernel
def _assign(found: Mask, size: int, batch_rows: int, eta: float) -> tuple[Ints, Mask]:
    """Each original's batch, and whether its instance, of ``size`` rows, joins it there."""
    batch_of, admitted = np.empty(len(found), np.int64), np.zeros(len(found), np.bool_)
    cap = math.floor(eta * batch_rows)
    head = batch = 0
    while head < len(found):
        rows = instance_rows = 0
        while head < len(found) and rows < batch_rows:
            batch_of[head] = batch
            rows += 1
            if found[head] and instance_rows + size <= cap and rows + size <= batch_rows:
                admitted[head] = True
                rows += size
                instance_rows += size
            head += 1
        # The block's last batch may be short, and is then held to the cap of its own length.
        last = head
        while instance_rows > math.floor(eta * rows):
            last -= 1
            if admitted[last]:
                admitted[last] = False
                rows -= size
                instance_rows -= size
        batch += 1
    return batch_of, admitted
