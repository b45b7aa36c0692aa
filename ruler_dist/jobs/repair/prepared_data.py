"""The first pass of a repair: every row is checked, and the features get their fills."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ruler_dist.config.resolved import ResolvedRepair
from ruler_dist.config.schema import Feature, Value
from ruler_dist.core.errors import InputError
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.data.partitions import Partition
from ruler_dist.data.reader import Reader
from ruler_dist.data.splits import Selection, SplitName
from ruler_dist.data.stats import SplitStats, sample_share, scan_part
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.fills import fill_gaps, fit_fills
from ruler_dist.domain.rows import Flaws, Rows
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.runtime.pool import WorkerPool

_SAMPLE_CELLS = 32_000_000


@dataclass(frozen=True)
class Split:
    selection: Selection
    reader: Reader
    stats: SplitStats


@dataclass(frozen=True)
class PreparedData:
    """Unless it ``streams``, the sample of the training rows is what is trained on."""

    features: dict[str, Feature]
    classes: tuple[Value, ...]
    streams: bool
    train: Split
    validation: Split
    test: Split

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def training_rows(self) -> int:
        """The originals of an epoch."""
        return self.train.stats.rows if self.streams else len(self.train.stats.sample)

    @property
    def rows(self) -> int:
        """Those of all three splits."""
        return sum(split.stats.rows for split in self.splits.values())

    @property
    def flaws(self) -> Flaws:
        return sum((split.stats.flaws for split in self.splits.values()), Flaws())

    def training(self, settings: ResolvedRepair) -> Rows | list[Partition]:
        """The rows or, streamed, a partition for each block in flight, at any number of workers."""
        if not self.streams:
            return self.train.stats.sample
        count = settings.blocks_per_round * (settings.lag + 1)
        blocks = math.ceil(self.train.stats.rows / count / settings.block_rows)
        stream, width = seeded(settings.seed, "lanes"), len(self.features)
        dtype = self.train.reader.domain.dtype
        cut = self.train.selection.stripes(self.train.reader, count)
        pickled = enumerate(tuple(each.pickled() for each in parts) for parts in cut)
        return [
            Partition(n, count, blocks, own, width, dtype, stream.child(n)) for n, own in pickled
        ]


def prepare_data(
    context: JobContext,
    classes: tuple[Value, ...],
    pool: WorkerPool,
    progress: Progress,
    *,
    trains: bool,
) -> PreparedData:
    """Unless a network ``trains`` on them, a small sample of the training rows is enough."""
    config, catalog = context.config, context.catalog
    label, seed = config.data.label, config.repair.seed
    train, most = catalog.select("train", seed), config.repair.sample_rows
    width, streams = len(config.features), config.repair.stream
    streams = most is None and not train.source.is_small(width) if streams is None else streams

    def count(name: SplitName, selection: Selection, reader: Reader, share: float) -> SplitStats:
        source, parts = selection.source, selection.parts(reader)
        counted: Iterable[SplitStats]
        if source.travels(width):
            counted = (scan_part(share, part) for part in parts)
        else:
            counted = pool.map(Evaluator.apply, functools.partial(scan_part, share), parts)
        progress.stage(f"Checking the {name} rows", len(parts))
        stats = SplitStats.join(progress.counting(counted))
        selection.check_count(stats.rows)
        return stats

    # A model that only answers gets every value as it is, so none is refused and none is filled.
    is_own = context.takes != "matrix"
    reader = context.reader(
        label,
        classes,
        labelled_only=True,
        weight=config.data.sample_weight,
        exposure=config.data.exposure,
    )
    reader = replace(reader, strict=not is_own)
    train.parts(reader)  # Refuses a source without rows or columns.
    share = 1.0 if most is None else min(most, _SAMPLE_CELLS / width) / train.expected_rows
    if streams or not (trains or train.source.is_small(width)):
        share = min(share, sample_share(train, width, streams=True))
    training = count("train", train, replace(reader, gaps=not is_own), share)
    if label is not None and classes and np.count_nonzero(training.classes) < 2:
        raise InputError(
            "single_class",
            f"{train.source.location}: the label {label!r} has a single class, "
            f"{classes[training.classes.argmax()]!r}, in the training rows. A repair needs two "
            "or more.",
        )
    features = config.features
    if not is_own:
        gappy = {name for flaw, name in training.flaws if flaw == "missing_value"}
        own_value = () if context.has_model else gappy
        features = fit_fills(features, training.sample.features, own_value=own_value)
        reader = replace(reader, domain=Domain(features))
        fill_gaps(training.sample.features, reader.domain)

    def held_out(name: SplitName) -> Split:
        selection = catalog.select(name, seed)
        # All of `train` must fit the domain, so that no error depends on the luck of a split.
        own = replace(reader, strict=reader.strict and selection.share is not None)
        share = sample_share(selection, width) if name == "validation" else 0
        return Split(selection, own, count(name, selection, own, share))

    splits = Split(train, reader, training), held_out("validation"), held_out("test")
    return PreparedData(features, classes, streams, *splits)
