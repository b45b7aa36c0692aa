"""``estimate``: measure one model."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from ruler_dist.config.schema import EngineName
from ruler_dist.data.domain import Domain
from ruler_dist.data.reader import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection
from ruler_dist.errors import InputError, suggest
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.subject import Subject
from ruler_dist.jobs.workers import Resources, start_generators
from ruler_dist.measure.estimation import Estimator, Survey, default_samples
from ruler_dist.measure.measurement import Measurement, Notice
from ruler_dist.progress import Progress


@dataclass(frozen=True)
class Request:
    """``data`` stands in for the test split. ``seed`` seeds the draws.

    The test split's rows without a label are set aside, as in a repair, unless ``every_row``.
    """

    population: Literal["domain", "data", "both"] = "both"
    data: str | None = None
    seed: int = 0
    engine: EngineName = "auto"
    every_row: bool = False


def estimate(
    brief: Brief, request: Request, resources: Resources, progress: Progress
) -> Measurement:
    selection = _select_rows(brief, request)
    source = selection.source if selection else None
    brief.need_features(source)
    subject = Subject.load(brief, (request.engine, resources.device), progress)
    variants, label = subject.blueprint.variants, brief.config.data.label
    classes = subject.find_classes(brief, source, progress)
    if source is not None and label is not None and not source.has_column(label):
        brief.notices.append(_no_labels(source, label))
        label = None
    samples = brief.config.estimate.samples or default_samples(variants)

    def survey() -> Survey:
        labelled_only = request.data is None and not request.every_row
        reader = Reader(Domain(brief.config.features), label, classes, labelled_only=labelled_only)
        parts = selection.parts(reader) if selection else []
        draws = 0 if request.population == "data" else samples
        return Survey(variants, classes, request.seed, draws, parts)

    survey()  # Checks the columns before any worker starts.
    with start_generators(subject, resources.workers, progress, training=False) as workers:
        measured = brief.filling(
            lambda: Estimator(survey(), *workers, progress).measure(subject.state, "Measuring")
        )
    return replace(measured, warnings=(*brief.notices, *measured.warnings))


def _select_rows(brief: Brief, request: Request) -> Selection | None:
    if request.population not in ("domain", "data", "both"):
        raise InputError(
            "usage", f"population is domain, data or both, not {request.population!r}."
        )
    if request.population == "domain":
        if request.data is not None:
            raise InputError("usage", "--population domain reads no rows. Leave out --data.")
        return None
    if request.data is not None:
        return Selection(brief.catalog.open(request.data))
    try:
        return brief.catalog.select("test", request.seed)
    except InputError as error:
        raise InputError(
            error.code, f"{error} Or give --data PATH, or --population domain."
        ) from error


def _no_labels(source: Source, label: str) -> Notice:
    return Notice(
        "no_labels",
        f"{source.location} has no column {label!r}, so accuracy is not measured. To measure it, "
        f"set data.label. {suggest(label, source.schema.names)}",
    )
