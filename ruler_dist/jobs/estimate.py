"""``estimate``: measure one model."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from msgspec.structs import replace

from ruler_dist.backends.placement import BackendOptions
from ruler_dist.config.schema import EngineName, Limits
from ruler_dist.core.errors import refuse, suggest
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.storage import Location
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Tasks
from ruler_dist.domain.variants import Variants
from ruler_dist.evaluation.audit import audit, focus_class
from ruler_dist.evaluation.estimation import (
    EstimateState,
    Estimator,
    EvaluationSpec,
    default_samples,
)
from ruler_dist.evaluation.exact import check_countable
from ruler_dist.evaluation.limits import limit_gates
from ruler_dist.evaluation.measurement import POPULATIONS, Measurement
from ruler_dist.jobs.context import JobContext
from ruler_dist.jobs.estimate_store import EstimateStore
from ruler_dist.jobs.features import resolve_features
from ruler_dist.jobs.loaded_model import LoadedModel
from ruler_dist.reports import pages
from ruler_dist.reports.workload import workload
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources
from ruler_dist.training.generator import Generator

_FINEST = 1e-7


@dataclass(frozen=True)
class EstimateOptions:
    """``data`` stands in for the test split. ``seed`` seeds the draws.

    The test split's rows without a label are set aside, as in a repair, unless ``every_row``.
    The other fields are the command's options of those names.
    """

    population: Literal["domain", "data", "both"] = "both"
    data: str | None = None
    seed: int = 0
    engine: EngineName = "auto"
    every_row: bool = False
    samples: float | None = None
    exact: bool = False
    precision: float | None = None
    fail_above: float | None = None
    robust: bool = False
    report: Path | None = None

    def __post_init__(self) -> None:
        if self.population not in ("domain", "data", "both"):
            _refuse(f"population is domain, data or both, not {self.population!r}.")
        if self.exact + (self.precision is not None) + (self.samples is not None) > 1:
            _refuse("Give only one of --samples, --precision and --exact.")
        if self.population == "data" and (self.exact or self.precision is not None):
            _refuse("--exact and --precision are for the domain. Leave out --population data.")
        if self.population == "domain" and (self.data is not None or self.robust):
            _refuse("--population domain reads no rows. Leave out --data and --robust.")
        if self.precision is not None and not _FINEST <= self.precision < 1:
            _refuse(f"--precision is an interval's width, as a fraction from {_FINEST:g} to 1.")
        if self.fail_above is not None and not 0 <= self.fail_above < 1:
            _refuse("--fail-above is a fraction below 1, such as 0.01 for 1%.")
        if self.report is not None:
            pages.check_suffix(self.report)

    def settings(self) -> dict[str, object]:
        """What a resumed estimate must share with its start."""
        data = self.data and str(Location(self.data).resolve())
        named = {name: getattr(self, name) for name in ("precision", "fail_above")}
        named |= {name: getattr(self, name) or None for name in ("exact", "robust")}
        return {"population": self.population, "data": data, "seed": self.seed, **named}


def estimate(
    context: JobContext,
    options: EstimateOptions,
    resources: Resources,
    progress: Progress,
    store: EstimateStore | None = None,
) -> Measurement:
    """With a ``store``, the work is saved as it goes, and goes on from what that holds."""
    page = options.report and context.claim(options.report, options.data)
    if store is not None:
        store.open({**context.settings(), "options": options.settings()}, context.catalog)
    selection = None
    if options.population != "domain":
        selection = context.rows_to_judge(options.data, options.seed, ", or --population domain")
    source = selection.source if selection else None
    context = resolve_features(context, source)
    config = context.config
    if options.exact:
        check_countable(Variants(config), config.estimate.exact_limit)
    uses_gpus = options.engine != "fused"
    with WorkerPool(Generator, resources, progress, uses_gpus=uses_gpus, others=0) as pool:
        backend = BackendOptions(options.engine, resources.device, pool.gpus)
        loaded, notices = LoadedModel.load(context, backend, progress), [*context.notices]
        variants, label = loaded.spec.variants, config.data.label
        classes = loaded.find_classes(context, source, progress)
        if source is not None and label is not None and not source.has_column(label):
            notices.append(_no_labels(source, label))
            label = None
        if options.robust:
            if label is None:
                _refuse("--robust needs rows with labels. Set data.label.")
            loaded = loaded.under_threat(config.frl)
        labelled_only = options.data is None and not options.every_row
        reader = context.reader(label, classes, labelled_only=labelled_only)
        rows = selection.tasks(reader) if selection else Tasks()
        draws = config.estimate.samples or default_samples(variants)
        draws *= options.population != "data"
        evaluation = EvaluationSpec(
            variants,
            classes,
            options.seed,
            draws,
            rows,
            loaded.prove,
            options.exact,
            options.robust,
        )
        focus_class(config, evaluation)  # Refuses a wrong class before any worker starts.
        counted = EstimateState() if store is None else store.counted(loaded.fingerprints, source)
        measured = finished = None if store is None else store.folder.read_measurement()
        if finished is not None and page is None:
            return finished
        loaded.setup(pool, progress)
        if measured is None:
            if (width := options.precision) is not None:
                draws = Estimator(evaluation, pool, progress).draws_for(loaded.state, width)
                evaluation = dataclasses.replace(evaluation, samples=draws)
            estimator = Estimator(evaluation, pool, progress)
            measured = estimator.measure(loaded.state, "Measuring", counted)
            measured = _judged(measured, config.gate, options, notices)
        if page is not None:
            audited = audit(config, evaluation, [(loaded.state, measured)], pool, progress)
            pages.write(page, pages.of_measurement(measured, audited))
        work = workload(pool)
    for node in work.nodes if pool.size else ():
        progress.note(f"Node {node.node[:8]} ({node.host}) measured {node.measured_rows:,} rows.")
    if store is not None and finished is None:
        store.close(measured, work)
    return measured


def _judged(
    measured: Measurement, limits: Limits, options: EstimateOptions, notices: list[Notice]
) -> Measurement:
    """With its gates, and all that there is to warn of."""
    notices = [*notices, *measured.warnings]
    if options.fail_above is not None:
        limits = Limits(domain=options.fail_above, data=options.fail_above)
    else:
        notices += [
            Notice("gate_skipped", f"gate.{name} was not checked: {noun} were not measured.")
            for name, noun in POPULATIONS.items()
            if getattr(limits, name) is not None and not measured.entries(name)
        ]
    return replace(measured, gates=tuple(limit_gates(measured, limits)), warnings=tuple(notices))


def _no_labels(source: Source, label: str) -> Notice:
    return Notice(
        "no_labels",
        f"{source.location} has no column {label!r}, so accuracy is not measured. To measure it, "
        f"set data.label. {suggest(label, source.schema.names)}",
    )


def _refuse(message: str) -> NoReturn:
    refuse(message, "usage")
