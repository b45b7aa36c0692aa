"""``generate``: distinct IDIs with their counterparts, as a table."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ruler_dist.config.checks import check_sensitive
from ruler_dist.config.schema import FORMAT, Config, EngineName, StrategyName, Value
from ruler_dist.core.errors import InputError, refuse, suggest
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.data.reader import Reader
from ruler_dist.data.splits import Selection
from ruler_dist.data.stats import filled_sample
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.ascent import Budget
from ruler_dist.engines.placement import BackendOptions
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.features import resolve_features, with_findings
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.jobs.pool import open_pool
from ruler_dist.measure.evaluator import Evaluator
from ruler_dist.measure.spec import default_samples
from ruler_dist.runtime.resources import Resources
from ruler_dist.search.collector import Collector, Ending
from ruler_dist.search.pair_table import PairTable
from ruler_dist.search.strategies import STRATEGIES
from ruler_dist.search.strategies.base import SearchSpec
from ruler_dist.search.strategies.real_rows import ListRealRows

Sink = Callable[[pa.Schema, Iterator[pa.RecordBatch]], None]

_USUAL_COUNT = 1000
_DRAWN_SEEDS = 32_768
_NO_SEEDS = Notice(
    "no_seeds", "No rows could be read, so the search started from uniform draws. Give --data."
)


@dataclass(frozen=True)
class GenerateOptions:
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
    context: JobContext,
    options: GenerateOptions,
    sink: Sink,
    resources: Resources,
    progress: Progress,
) -> Generated:
    """Hand the table to ``sink`` as it is found."""
    check_sensitive(context.config.data)
    follows_gradient = context.model is not None and context.model.has_gradient
    follows_gradient &= not context.config.model.is_regression
    name = options.strategy or ("ruler" if follows_gradient else "aequitas")
    strategy, given = STRATEGIES.get(name), None
    if strategy is None or options.is_given_rows:
        given = context.rows_to_judge(options.data, options.seed)
    # Real rows are written with all their digits.
    context = dataclasses.replace(context, double=context.double or strategy is None)
    context = resolve_features(context, given.source if given else None)
    context = with_findings(context, given)
    written, notices = Variants(context.config, double=context.double), [*context.notices]
    context = dataclasses.replace(context, config=_narrowed(context.config, options.attributes))
    with open_pool(context, resources, progress, options.engine) as pool:
        loaded = LoadedModel.load(
            context, BackendOptions(options.engine, resources.device, pool.gpus), progress, given
        )
        loaded, _ = loaded.with_tolerance(
            context.config.model, lambda: context.some_rows(given or context.any_rows())
        )
        variants, settings = loaded.spec.variants, context.config.repair
        if not variants.reach_the_model(variants.sensitive):
            refuse("The model is given none of the attributes to vary.")
        classes = loaded.find_classes(context, given.source if given else None, progress)
        table = PairTable(written, classes, loaded.model.frames)
        stream = seeded(options.seed, "generate")
        seeds = Rows.unlabelled(variants.domain.draw(stream, 0, 0))
        if strategy is not None and strategy.follows_gradient:
            loaded.spec.check_gradient()
        if strategy is not None and strategy.arrange is not None:
            if not len(seeds := _sample(context, given, classes)):
                notices.append(_NO_SEEDS)
                drawn = variants.domain.draw(stream.child("seeds"), 0, _DRAWN_SEEDS)
                seeds = Rows.unlabelled(drawn)
            seeds = strategy.seeds(seeds, variants.domain, stream)
        loaded.setup(pool, progress)
        progress.stage("Searching")
        started, patience = time.time(), math.inf
        deadline = started + (options.seconds or math.inf)
        if strategy is not None:
            budget = Budget(settings.search_steps, settings.epsilon)
            spec = SearchSpec(strategy, loaded.state, seeds, budget, stream, options.most, deadline)
            results = pool.map(Evaluator.perform, pool.cluster.share(spec), itertools.count())
            patience = math.inf if options.seconds else default_samples(variants)
        elif given is not None:
            reader = _reader(context, given, classes, labelled_only=not options.is_given_rows)
            listing = pool.cluster.share(ListRealRows(loaded.state))
            results = pool.map(Evaluator.perform, listing, given.tasks(reader).after(0))
        collector = Collector(variants, options.most, deadline, patience)
        sink(table.schema, map(table.batch, collector.gather(results, progress)))
        seconds = time.time() - started
    return Generated(
        strategy=name,
        attributes=context.config.data.sensitive,
        seed=options.seed,
        count=collector.count,
        groups=collector.groups.count,
        checked=collector.checked,
        seconds=round(seconds, 4),
        ended_by=collector.ended_by,
        warnings=(*notices, *_notices(collector, options)),
    )


def _narrowed(config: Config, attributes: tuple[str, ...]) -> Config:
    """The other sensitive attributes become ordinary features."""
    known = config.data.sensitive
    for name in attributes:
        if name not in known:
            raise InputError("usage", f"{name!r} is not in data.sensitive. {suggest(name, known)}")
    kept = tuple(name for name in known if name in (attributes or known))
    links = tuple(link for link in config.linked or () if link.attribute in kept)
    return replace(config, data=replace(config.data, sensitive=kept), linked=links)


def _reader(
    context: JobContext, rows: Selection, classes: tuple[Value, ...], *, labelled_only: bool
) -> Reader:
    label = context.config.data.label
    label = label if label is not None and rows.source.has_column(label) else None
    return context.reader(label, classes, labelled_only=labelled_only)


def _sample(context: JobContext, rows: Selection | None, classes: tuple[Value, ...]) -> Rows:
    """Some of the rows, by default the training rows."""
    if (rows := rows or context.any_rows()) is None:
        return Rows.unlabelled(np.empty((0, 0)))
    # A search leaves its seeds behind, so they need no cells of their own.
    reader = dataclasses.replace(_reader(context, rows, classes, labelled_only=False), layout=None)
    return filled_sample(rows, reader)


def _notices(collector: Collector, options: GenerateOptions) -> Iterator[Notice]:
    if not collector.count:
        proof = (
            "" if options.strategy == "data" else " That proves nothing: `estimate` gives a bound."
        )
        yield Notice("none_found", f"Found none among {collector.checked:,} points.{proof}")
    elif collector.count < options.most < math.inf:
        cause = "The time was up" if collector.ended_by == "seconds" else "No new ones turned up"
        yield Notice("fewer_found", f"{cause} after {collector.count:,} of {options.most:,.0f}.")
