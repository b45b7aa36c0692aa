"""``estimate``: measure one model."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from msgspec.structs import replace

from ruler_dist.config.checks import LOG_LIMIT, check_sensitive
from ruler_dist.config.schema import EngineName, Limits
from ruler_dist.core.errors import InputError, refuse, suggest
from ruler_dist.core.notices import Notice
from ruler_dist.core.progress import Progress
from ruler_dist.core.randomness import seeded
from ruler_dist.core.storage import Location
from ruler_dist.data.reader import Reader
from ruler_dist.data.slices import Slicing
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection, Tasks
from ruler_dist.data.stats import filled_sample, sample_by_group
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.fills import fit_fills
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.sampling import Sampling
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.placement import BackendOptions
from ruler_dist.jobs.estimate.log import log_evaluation
from ruler_dist.jobs.estimate.store import EstimateStore
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.inputs.features import resolve_features, with_findings
from ruler_dist.jobs.inputs.loaded_model import LoadedModel
from ruler_dist.jobs.pool import open_pool
from ruler_dist.jobs.subject import subject_of, subject_of_log
from ruler_dist.measure.audit import Auditor
from ruler_dist.measure.estimation import EstimateState, Estimation
from ruler_dist.measure.gates.limits import limit_gates, skipped_notices
from ruler_dist.measure.gates.warnings import ignored_notices
from ruler_dist.measure.individual.exact import check_countable
from ruler_dist.measure.proxy_parts import MeasuredModel, with_gaps
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.measure.spec import EvaluationSpec, default_samples, grouping_of, positive_class_of
from ruler_dist.proxies.references import TRAINING_ROWS
from ruler_dist.reports import pages
from ruler_dist.results.measurement import Measurement
from ruler_dist.runs.workload import Workload, workload
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.resources import Resources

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
    proxies: bool = False
    by: str | None = None

    def __post_init__(self) -> None:
        if self.population not in ("domain", "data", "both"):
            _refuse(f"population is domain, data or both, not {self.population!r}.")
        if self.exact + (self.precision is not None) + (self.samples is not None) > 1:
            _refuse("Give only one of --samples, --precision and --exact.")
        if self.population == "data" and (self.exact or self.precision is not None):
            _refuse("--exact and --precision are for the domain. Leave out --population data.")
        if self.population == "domain" and (self.data is not None or self.robust or self.proxies):
            _refuse("--population domain reads no rows. Leave out --data, --robust and --proxies.")
        if self.population == "domain" and self.by is not None:
            _refuse("--by slices real rows. Leave out --population domain.")
        if self.precision is not None and not _FINEST <= self.precision < 1:
            _refuse(f"--precision is an interval's width, as a fraction from {_FINEST:g} to 1.")
        if self.fail_above is not None and not 0 <= self.fail_above < 1:
            _refuse("--fail-above is a fraction below 1, such as 0.01 for 1%.")
        if self.report is not None:
            pages.check_suffix(self.report)

    def settings(self) -> dict[str, object]:
        """What a resumed estimate must share with its start."""
        data = self.data and str(Location(self.data).resolve())
        named = {name: getattr(self, name) for name in ("precision", "fail_above", "by")}
        named |= {name: getattr(self, name) or None for name in ("exact", "robust", "proxies")}
        return {"population": self.population, "data": data, "seed": self.seed, **named}


def estimate(
    context: JobContext,
    options: EstimateOptions,
    resources: Resources,
    progress: Progress,
    store: EstimateStore | None = None,
) -> Measurement:
    """With a ``store``, the work is saved as it goes, and goes on from what that holds."""
    if context.has_images(options.data):  # Their robustness is all that there is to measure.
        context, options = context.for_images(), dataclasses.replace(options, robust=True)
    if (
        not options.robust
        or options.proxies
        or options.fail_above is not None
        or options.exact
        or options.precision
        or options.by is not None
    ):
        check_sensitive(context.config.data)
    page = options.report and context.claim(options.report, options.data)
    if store is not None:
        store.open({**context.settings(), "options": options.settings()}, context.catalog)
    if context.config.data.is_log:
        return _estimate_log(context, options, resources, progress, store, page)
    selection = None
    if options.population != "domain":
        selection = context.rows_to_judge(options.data, options.seed, ", or --population domain")
    source = selection.source if selection else None
    with open_pool(context, resources, progress, options.engine) as pool:
        slicing = None if source is None or options.by is None else Slicing.of(source, options.by)
        context = with_findings(resolve_features(context, source), selection)
        config = context.config
        if options.exact:
            check_countable(Variants(config), config.estimate.exact_limit)
        backend = BackendOptions(options.engine, resources.device, pool.gpus)
        loaded = LoadedModel.load(context, backend, progress, selection)
        loaded, _ = loaded.with_tolerance(config.model, lambda: context.some_rows(selection))
        loaded = loaded.under_threat(config.frl) if options.robust else loaded
        evaluation, reader, notices = _evaluation(
            context, options, loaded, selection, slicing, progress
        )
        counted = EstimateState() if store is None else store.counted(loaded.fingerprints, source)
        finished = None if store is None else store.folder.read_measurement()
        if finished is not None and page is None:
            return finished
        loaded.setup(pool, progress)
        if (width := options.precision) is not None and finished is None:
            draws = Estimation(evaluation, pool, progress).draws_for(loaded.state, width)
            evaluation = dataclasses.replace(evaluation, samples=draws)
        estimation = Estimation(evaluation, pool, progress)
        measured = finished or estimation.measure(loaded.state, "Measuring", counted)
        sample, study = estimation.sample(measured), None
        rows = None if sample is None else sample.rows
        wants_proxies = options.proxies or config.gate.proxy is not None
        training = (
            _training_rows(context, options, reader) if rows and (wants_proxies or page) else None
        )
        if finished is None:
            if sample and rows and wants_proxies:
                learnt = _rows_to_learn_from(context, options, evaluation, reader, training)
                study = ProxyStudy(evaluation, learnt or sample.by_group, pool, progress)
            if sample and rows:
                model = MeasuredModel(loaded.state, measured)
                (measured,) = with_gaps(evaluation, [model], sample, study, pool)
            notices += () if study else ignored_notices(measured)
            measured = _judged(measured, config.gate, options, notices)
        if page is not None:
            auditor = Auditor(config, evaluation, sample, [training] if training else [], pool)
            subject = subject_of(context, loaded, source)
            audit = auditor.audit([(loaded.state, measured)], subject, progress)
            pages.write(page, pages.of_measurement(measured, audit))
        work = workload(pool)
    _finish(measured, work, pool, progress, store if finished is None else None)
    return measured


def _estimate_log(
    context: JobContext,
    options: EstimateOptions,
    resources: Resources,
    progress: Progress,
    store: EstimateStore | None,
    page: Path | None,
) -> Measurement:
    """Every row is measured, since no model was trained on any."""
    config, catalog = context.config, context.catalog
    _check_log_options(options, has_model=context.has_model)
    if options.data is None and not catalog.has("test") and catalog.has("train"):
        source = catalog.source("train")
    else:
        source = context.rows_to_judge(options.data, options.seed).source
    counted = EstimateState() if store is None else store.counted({}, source)
    measured = None if store is None else store.folder.read_measurement()
    if measured is None:
        with open_pool(context, resources, progress, options.engine) as pool:
            evaluation = log_evaluation(config, source, options.by)
            pool.setup({})
            measured = Estimation(evaluation, pool, progress).measure_log(counted)
            work = workload(pool)
        label = config.data.label
        notices = [] if label is None or source.has_column(label) else [_no_labels(source, label)]
        measured = _judged(measured, config.gate, options, notices)
        _finish(measured, work, pool, progress, store)
    if page is not None:
        pages.write(page, pages.of_log(measured, subject_of_log(config, source)))
    return measured


def _check_log_options(options: EstimateOptions, *, has_model: bool) -> None:
    if has_model:
        _refuse("Give a model, or a log's data.decision and data.score, but not both.")
    needing_a_model = {
        "--population domain": options.population == "domain",
        "--samples": options.samples is not None,
        "--precision": options.precision is not None,
        "--exact": options.exact,
        "--fail-above": options.fail_above is not None,
        "--robust": options.robust,
        "--proxies": options.proxies,
    }
    for name in filter(needing_a_model.get, needing_a_model):
        _refuse(f"{name} needs a model. {LOG_LIMIT}")


def _finish(
    measured: Measurement,
    work: Workload,
    pool: WorkerPool,
    progress: Progress,
    store: EstimateStore | None,
) -> None:
    for node in work.nodes if pool.size else ():
        progress.note(f"Node {node.node[:8]} ({node.host}) measured {node.measured_rows:,} rows.")
    if store is not None:
        store.close(measured, work)


def _evaluation(
    context: JobContext,
    options: EstimateOptions,
    loaded: LoadedModel,
    selection: Selection | None,
    slicing: Slicing | None,
    progress: Progress,
) -> tuple[EvaluationSpec, Reader, list[Notice]]:
    """What to measure and how to read it, checked before any worker starts, with any warnings."""
    config, spec, notices = context.config, loaded.spec, [*context.notices, *loaded.notices]
    source, label, weight = (
        selection.source if selection else None,
        config.data.label,
        config.data.sample_weight,
    )
    classes = loaded.find_classes(context, source, progress)
    if source is not None and label is not None and not source.has_column(label):
        notices.append(_no_labels(source, label))
        label = None
    needing = {
        "--robust": options.robust,
        "--proxies": options.proxies,
        "gate.proxy": source and config.gate.proxy is not None,
    }
    for name in filter(needing.get, needing if label is None else ()):
        _refuse(f"{name} needs rows with labels. Set data.label.")
    if label is None and not (source and weight and source.has_column(weight)):
        weight = None  # Rows without labels need none.
    labelled_only = options.data is None and not options.every_row
    exposure = config.data.exposure
    if label is None and not (source and exposure and source.has_column(exposure)):
        exposure = None  # New applicants have had no exposure yet.
    reader = context.reader(
        label, classes, labelled_only=labelled_only, weight=weight, exposure=exposure
    )
    draws = config.estimate.samples or default_samples(spec.variants)
    evaluation = EvaluationSpec(
        spec.variants,
        spec.task,
        classes,
        positive_class_of(config.data.favourable, classes),
        options.seed,
        samples=0 if options.population == "data" or not spec.variants.sensitive else draws,
        rows=selection.tasks(dataclasses.replace(reader, slicing=slicing))
        if selection
        else Tasks(),
        prove=loaded.prove,
        exact=options.exact,
        attacks=options.robust,
        grouping=grouping_of(config, spec.variants, slicing),
    )
    return evaluation, reader, notices


def _training_rows(context: JobContext, options: EstimateOptions, reader: Reader) -> Rows | None:
    """A sample of them, if they can be read and the measured rows are sure to be others."""
    if options.data is not None or options.every_row:
        return None
    with suppress(InputError):
        return filled_sample(context.catalog.select("train", options.seed), reader)
    return None


def _rows_to_learn_from(
    context: JobContext,
    options: EstimateOptions,
    evaluation: EvaluationSpec,
    reader: Reader,
    uniform: Rows | None,
) -> Rows | None:
    """The training rows by group, where a ``uniform`` sample of them leaves many out."""
    if not uniform or len(uniform) < TRAINING_ROWS:
        return uniform
    selection = context.catalog.select("train", options.seed)
    sampling = Sampling.like(
        evaluation.variants, uniform, len(reader.classes), selection.expected_rows, TRAINING_ROWS
    )
    filled = Domain(fit_fills(reader.domain.features, uniform.features), double=context.double)
    reader = dataclasses.replace(reader, domain=filled)
    return sample_by_group(selection, reader, sampling, seeded(options.seed, "by group"))


def _judged(
    measured: Measurement, limits: Limits, options: EstimateOptions, notices: list[Notice]
) -> Measurement:
    """With its gates, and all that there is to warn of."""
    if options.fail_above is not None:
        limits = replace(limits, domain=None, data=None)
    warnings = (*notices, *measured.warnings, *skipped_notices(measured, limits))
    if options.fail_above is not None:
        limits = replace(limits, domain=options.fail_above, data=options.fail_above)
    return replace(measured, gates=tuple(limit_gates(measured, limits)), warnings=warnings)


def _no_labels(source: Source, label: str) -> Notice:
    return Notice(
        "no_labels",
        f"{source.location} has no column {label!r}, so accuracy is not measured. To measure it, "
        f"set data.label. {suggest(label, source.schema.names)}",
    )


def _refuse(message: str) -> NoReturn:
    refuse(message, "usage")
