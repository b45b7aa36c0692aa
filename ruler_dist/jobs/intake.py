"""The first pass of a repair: every row is checked, and the features get their fills."""

import math
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ruler_dist.config.schema import Config, Feature, Repair, Value, settled
from ruler_dist.data.census import Census, sample_share, take_census
from ruler_dist.data.domain import Domain
from ruler_dist.data.fills import fill_gaps, fit_fills
from ruler_dist.data.lanes import Lane, lane_parts
from ruler_dist.data.reader import Reader
from ruler_dist.data.splits import Catalog, Selection, SplitName
from ruler_dist.errors import InputError
from ruler_dist.progress import Progress
from ruler_dist.randomness import seeded
from ruler_dist.training.generator import Generator
from ruler_dist.training.team import Team


@dataclass(frozen=True)
class Split:
    selection: Selection
    reader: Reader
    census: Census


@dataclass(frozen=True)
class Intake:
    """Unless it ``streams``, the sample of the training rows is all of them."""

    features: dict[str, Feature]
    classes: tuple[Value, ...]
    streams: bool
    train: Split
    validation: Split
    test: Split

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def lanes(self, settings: Repair) -> list[Lane]:
        """As many as there are blocks in flight, whatever the number of workers."""
        count = settled(settings.blocks_per_round) * (settings.lag + 1)
        blocks = math.ceil(self.train.census.rows / count / settled(settings.block_rows))
        stream, width = seeded(settings.seed, "lanes"), len(self.features)
        dtype = self.train.reader.domain.dtype
        return [
            Lane(
                number,
                count,
                blocks,
                tuple(map(pickle.dumps, parts)),
                width,
                dtype,
                stream.child(number),
            )
            for number, parts in enumerate(
                lane_parts(self.train.selection, self.train.reader, count)
            )
        ]


def take_in(
    config: Config, catalog: Catalog, team: Team, progress: Progress, *, new_network: bool
) -> Intake:
    label, seed = settled(config.data.label), config.repair.seed
    train = catalog.select("train", seed)
    width, streams = len(config.features), config.repair.stream
    streams = not train.source.is_small(width) if streams is None else streams

    def count(name: SplitName, selection: Selection, reader: Reader, share: float) -> Census:
        source, parts = selection.source, selection.parts(reader)
        counted: Iterable[Census]
        if source.travels(width):
            counted = (take_census(share, part) for part in parts)
        else:
            counted = team.map(Generator.census, share, parts)
        progress.stage(f"Checking the {name} rows", len(parts))
        census = Census.join(progress.counting(counted))
        selection.check_count(census.rows)
        return census

    classes = config.data.classes or train.source.labels(label)
    reader = Reader(Domain(config.features), label, classes, strict=True, labelled_only=True)
    train.parts(reader)  # Refuses a source without rows or columns.
    share = sample_share(train, width, streams=True) if streams else 1
    training = count("train", train, replace(reader, gaps=True), share)
    if np.count_nonzero(training.classes) < 2:
        raise InputError(
            "single_class",
            f"{train.source.location}: the label {label!r} has a single class, "
            f"{classes[training.classes.argmax()]!r}, in the training rows. A repair needs two "
            "or more.",
        )
    gappy = {name for flaw, name in training.flaws if flaw == "missing_value" and new_network}
    features = fit_fills(config.features, training.sample.features, own_value=gappy)
    reader = replace(reader, domain=Domain(features))
    fill_gaps(training.sample.features, reader.domain)

    def held_out(name: SplitName) -> Split:
        selection = catalog.select(name, seed)
        # All of `train` must fit the domain, so that no error depends on the luck of a split.
        own = replace(reader, strict=selection.share is not None)
        share = sample_share(selection, width) if name == "validation" else 0
        return Split(selection, own, count(name, selection, own, share))

    splits = Split(train, reader, training), held_out("validation"), held_out("test")
    return Intake(features, classes, streams, *splits)
