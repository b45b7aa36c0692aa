"""``generate``: distinct IDIs with their counterparts, as a table."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ruler_dist.cluster.resources import Resources
from ruler_dist.config.schema import FORMAT, Config, EngineName, StrategyName, Value, settled
from ruler_dist.data.census import Census, sample_share, take_census
from ruler_dist.data.reader import Reader
from ruler_dist.data.rows import Rows
from ruler_dist.data.splits import Selection
from ruler_dist.data.variants import Variants
from ruler_dist.errors import InputError, suggest
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.subject import Subject
from ruler_dist.measure.estimation import default_samples
from ruler_dist.measure.measurement import Notice
from ruler_dist.models.engine import Opaque
from ruler_dist.models.replica import Choice
from ruler_dist.progress import Progress
from ruler_dist.randomness import Stream, seeded
from ruler_dist.search.ascent import Budget
from ruler_dist.search.harvest import Ending, Harvest
from ruler_dist.search.pair_table import PairTable
from ruler_dist.search.strategies import STRATEGIES
from ruler_dist.search.strategies.base import Quest
from ruler_dist.search.strategies.listing import Listing
from ruler_dist.training.generator import Generator
from ruler_dist.training.team import Team

Sink = Callable[[pa.Schema, Iterator[pa.RecordBatch]], None]

_USUAL_COUNT, _DRAWN_SEEDS, _MOST_PARTS = 1000, 32_768, 64


@dataclass(frozen=True)
class Order:
    """The options of ``generate``. ``data`` stands in for the rows to start from, or to list.

    With ``every_row``, the test split does so, with its rows that have no label.
    """

    strategy: StrategyName | None = None
    attributes: tuple[str, ...] = ()
    count: float | None = None
    seconds: float | None = None
    data: str | None = None
    seed: int = 0
    engine: EngineName = "auto"
    every_row: bool = False

    def __post_init__(self) -> None:
        known = get_args(StrategyName)
        if self.strategy not in (None, *known):
            message = (
                f"There is no strategy {self.strategy!r}. {suggest(str(self.strategy), known)}"
            )
            raise InputError("usage", message)
        if self.count is not None and not (self.count >= 1 and self.count % 1 == 0):
            raise InputError("usage", "--count must be a whole number from 1 up.")
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise InputError("usage", "--seconds must be a number above 0.")

    @property
    def is_given_rows(self) -> bool:
        return self.every_row or self.data is not None

    @property
    def most(self) -> float:
        unlimited = self.seconds is not None or self.strategy == "data"
        return self.count or (math.inf if unlimited else _USUAL_COUNT)


class Generated(Struct, frozen=True, kw_only=True):
    """What ``generate --json`` prints. ``groups`` counts a row and its variants as one."""

    format: int = FORMAT
    strategy: StrategyName
    attributes: tuple[str, ...]
    seed: int
    count: int
    groups: int
    checked: int
    seconds: float
    ended_by: Ending
    warnings: tuple[Notice, ...]


def generate(
    brief: Brief, order: Order, sink: Sink, resources: Resources, progress: Progress
) -> Generated:
    """Hand the table to ``sink`` as it is found."""
    name = order.strategy or ("ruler" if brief.box is None else "aequitas")
    strategy, given = STRATEGIES.get(name), None
    if strategy is None or order.is_given_rows:
        given = brief.rows_to_judge(order.data, order.seed)
    brief.need_features(given.source if given else None)
    brief.double |= strategy is None  # Real rows are written with all their digits.
    written = Variants(brief.config, double=brief.double)
    brief.config = _narrowed(brief.config, order.attributes)
    engine = "torch" if strategy and strategy.needs_torch else order.engine
    with Team(resources, progress, fused_only=engine == "fused", trains=False) as team:
        subject = Subject.load(brief, Choice(engine, resources.device, team.gpus), progress)
        variants, settings = subject.blueprint.variants, brief.config.repair
        if not variants.reach_the_model(variants.sensitive):
            raise InputError("bad_config", "The model is given none of the attributes to vary.")
        classes = subject.find_classes(brief, given.source if given else None, progress)
        model = subject.blueprint.architecture
        own = (
            model.scorer.own
            if isinstance(model, Opaque) and model.scorer.box.reads_columns
            else None
        )
        table, stream = PairTable(written, classes, own), seeded(order.seed, "generate")
        seeds = Rows.unlabelled(variants.domain.draw(stream, 0, 0))
        if strategy is not None and strategy.arrange is not None:
            subject.needs_gradient()
            seeds = brief.filling(lambda: _seeds(brief, given, classes, stream))
            seeds = seeds[strategy.arrange(seeds, variants.domain, stream)]
        subject.equip(team, progress)

        def run() -> tuple[Harvest, float]:
            progress.stage("Searching")
            started, patience = time.time(), math.inf
            deadline = started + (order.seconds or math.inf)
            if strategy is None:
                rows = settled(given)
                reader = _reader(brief, rows, classes, labelled_only=not order.is_given_rows)
                listing = team.cluster.share(Listing(subject.state))
                hauls = team.map(Generator.perform, listing, rows.tasks(reader).after(0))
            else:
                budget = Budget(settings.search_steps, settings.epsilon)
                quest = Quest(strategy, subject.state, seeds, budget, stream, order.most, deadline)
                hauls = team.map(Generator.perform, team.cluster.share(quest), itertools.count())
                patience = math.inf if order.seconds else default_samples(variants)
            harvest = Harvest(variants, order.most, deadline, patience)
            sink(table.schema, map(table.batch, harvest.gather(hauls, progress)))
            return harvest, time.time() - started

        harvest, seconds = brief.filling(run)
    return Generated(
        strategy=name,
        attributes=brief.config.data.sensitive,
        seed=order.seed,
        count=harvest.count,
        groups=harvest.groups.count,
        checked=harvest.checked,
        seconds=round(seconds, 4),
        ended_by=harvest.ended_by,
        warnings=(*brief.notices, *_notices(harvest, order)),
    )


def _narrowed(config: Config, attributes: tuple[str, ...]) -> Config:
    """The other sensitive attributes become ordinary features."""
    known = config.data.sensitive
    for name in attributes:
        if name not in known:
            raise InputError("usage", f"{name!r} is not in data.sensitive. {suggest(name, known)}")
    kept = tuple(name for name in known if name in (attributes or known))
    links = tuple(link for link in config.linked if link.attribute in kept)
    return replace(config, data=replace(config.data, sensitive=kept), linked=links)


def _reader(
    brief: Brief, rows: Selection, classes: tuple[Value, ...], *, labelled_only: bool
) -> Reader:
    label = brief.config.data.label
    label = label if label is not None and rows.source.has_column(label) else None
    return brief.reader(label, classes, labelled_only=labelled_only)


def _seeds(
    brief: Brief, rows: Selection | None, classes: tuple[Value, ...], stream: Stream
) -> Rows:
    """Some of the rows, by default the training rows, moved onto the grid."""
    domain = brief.reader().domain
    for split in ("train", "test"):
        with suppress(InputError):
            rows = rows or brief.catalog.select(split, brief.config.repair.seed)
    if rows is not None:
        parts = rows.parts(_reader(brief, rows, classes, labelled_only=False))
        stride = -(-len(parts) // _MOST_PARTS)
        share = stride * sample_share(rows, len(domain.axes), streams=True)
        if len(sample := Census.join(take_census(share, each) for each in parts[::stride]).sample):
            return Rows(domain.snap(sample.features), sample.labels)
    brief.notices.append(
        Notice(
            "no_seeds",
            "No rows could be read, so the search started from uniform draws. Give --data.",
        )
    )
    return Rows.unlabelled(domain.draw(stream.child("seeds"), 0, _DRAWN_SEEDS))


def _notices(harvest: Harvest, order: Order) -> Iterator[Notice]:
    if not harvest.count:
        proof = (
            "" if order.strategy == "data" else " That proves nothing: `estimate` gives a bound."
        )
        yield Notice("none_found", f"Found none among {harvest.checked:,} points.{proof}")
    elif harvest.count < order.most < math.inf:
        cause = "The time was up" if harvest.ended_by == "seconds" else "No new ones turned up"
        yield Notice("fewer_found", f"{cause} after {harvest.count:,} of {order.most:,.0f}.")
