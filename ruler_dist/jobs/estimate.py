"""``estimate``: measure one model."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from ruler_dist.cluster.resources import Resources
from ruler_dist.config.schema import EngineName
from ruler_dist.data.domain import Domain
from ruler_dist.data.reader import Reader
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Selection, Tasks
from ruler_dist.errors import InputError, suggest
from ruler_dist.jobs.books import Books
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.subject import Subject
from ruler_dist.measure.estimation import Estimator, Ledger, Survey, default_samples
from ruler_dist.measure.measurement import Measurement, Notice
from ruler_dist.models.replica import Choice
from ruler_dist.progress import Progress
from ruler_dist.runs.workload import workload
from ruler_dist.storage import Location
from ruler_dist.training.team import Team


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

    def settings(self) -> dict[str, object]:
        data = self.data and str(Location(self.data).resolve())
        return {"population": self.population, "data": data, "seed": self.seed}


def estimate(
    brief: Brief,
    request: Request,
    resources: Resources,
    progress: Progress,
    books: Books | None = None,
) -> Measurement:
    """With ``books``, the work is saved as it goes, and goes on from what they hold."""
    if books is not None:
        books.open({**brief.settings(), "options": request.settings()}, brief.catalog)
    selection = _select_rows(brief, request)
    source = selection.source if selection else None
    brief.need_features(source)
    with Team(resources, progress, fused_only=request.engine == "fused", trains=False) as team:
        subject = Subject.load(brief, Choice(request.engine, resources.device, team.gpus), progress)
        variants, label = subject.blueprint.variants, brief.config.data.label
        classes = subject.find_classes(brief, source, progress)
        if source is not None and label is not None and not source.has_column(label):
            brief.notices.append(_no_labels(source, label))
            label = None
        samples = brief.config.estimate.samples or default_samples(variants)

        def survey() -> Survey:
            labelled_only = request.data is None and not request.every_row
            domain = Domain(brief.config.features)
            reader = Reader(domain, label, classes, labelled_only=labelled_only)
            rows = selection.tasks(reader) if selection else Tasks()
            draws = 0 if request.population == "data" else samples
            return Survey(variants, classes, request.seed, draws, rows)

        survey()  # Checks the columns before any worker starts.
        ledger = Ledger() if books is None else books.ledger(subject.state, source)
        if books is not None and (finished := books.result()) is not None:
            return finished
        subject.equip(team, progress)
        measured = brief.filling(
            lambda: Estimator(survey(), team, progress).measure(subject.state, "Measuring", ledger)
        )
        work = workload(team)
    for node in work.nodes if team.workers else ():
        progress.note(f"Node {node.node[:8]} ({node.host}) measured {node.measured_rows:,} rows.")
    measured = replace(measured, warnings=(*brief.notices, *measured.warnings))
    if books is not None:
        books.close(measured, work)
    return measured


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
        return Selection(brief.catalog.open(Location(request.data).resolve().text))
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
