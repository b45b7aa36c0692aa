"""``estimate``: measure one model."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from ruler_dist.config.schema import Config, EngineName
from ruler_dist.data.rows import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection, select
from ruler_dist.errors import InputError, suggest
from ruler_dist.jobs.subject import Subject
from ruler_dist.jobs.workers import Resources, start_generators
from ruler_dist.measure.estimation import Estimator, Survey, default_samples
from ruler_dist.measure.measurement import Measurement, Notice
from ruler_dist.models.replica import place
from ruler_dist.progress import Progress


@dataclass(frozen=True)
class Request:
    """``data`` stands in for the test split. ``seed`` seeds the draws."""

    population: Literal["domain", "data", "both"] = "both"
    data: str | None = None
    seed: int = 0
    engine: EngineName = "auto"


def estimate(
    config: Config, request: Request, resources: Resources, progress: Progress
) -> Measurement:
    subject = Subject.load(config, place(request.engine, resources.device), progress)
    variants = subject.blueprint.variants
    selection = _select_rows(config, request)
    classes = subject.find_classes(config, selection.source if selection else None, progress)
    label, parts, notices = config.data.label, [], []
    if selection is not None:
        if label is not None and label not in selection.source.schema.names:
            notices.append(_no_labels(selection.source, label))
            label = None
        parts = selection.parts(Reader(variants.domain, label, classes))
    samples = config.estimate.samples or default_samples(variants)
    survey = Survey(
        variants, classes, request.seed, 0 if request.population == "data" else samples, parts
    )
    with start_generators(subject, resources.workers, progress, training=False) as workers:
        measured = Estimator(survey, *workers, progress).measure(subject.state, "Measuring")
    return replace(measured, warnings=(*notices, *measured.warnings))


def _select_rows(config: Config, request: Request) -> Selection | None:
    if request.population == "domain":
        if request.data is not None:
            raise InputError("usage", "--population domain reads no rows. Leave out --data.")
        return None
    if request.data is not None:
        return Selection(Source(request.data))
    try:
        return select(config.data, "test", request.seed)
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
