"""``estimate``: measure one model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from msgspec.structs import replace

from ruler_dist.audit import pages
from ruler_dist.audit.auditing import audit, focus_class
from ruler_dist.cluster.resources import Resources
from ruler_dist.config.schema import EngineName, Limits
from ruler_dist.data.sources import Source
from ruler_dist.data.splits import Tasks
from ruler_dist.data.variants import Variants
from ruler_dist.errors import InputError, suggest
from ruler_dist.jobs.books import Books
from ruler_dist.jobs.brief import Brief
from ruler_dist.jobs.subject import Subject
from ruler_dist.measure.estimation import Estimator, Ledger, Survey, default_samples
from ruler_dist.measure.exact import check_countable
from ruler_dist.measure.limits import limit_gates
from ruler_dist.measure.measurement import POPULATIONS, Measurement, Notice
from ruler_dist.models.replica import Choice
from ruler_dist.progress import Progress
from ruler_dist.runs.workload import workload
from ruler_dist.storage import Location
from ruler_dist.training.team import Team

_FINEST = 1e-7


@dataclass(frozen=True)
class Request:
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
        options = {name: getattr(self, name) for name in ("precision", "fail_above")}
        options |= {name: getattr(self, name) or None for name in ("exact", "robust")}
        return {"population": self.population, "data": data, "seed": self.seed, **options}


def estimate(
    brief: Brief,
    request: Request,
    resources: Resources,
    progress: Progress,
    books: Books | None = None,
) -> Measurement:
    """With ``books``, the work is saved as it goes, and goes on from what they hold."""
    page = request.report and brief.claim(request.report, request.data)
    if books is not None:
        books.open({**brief.settings(), "options": request.settings()}, brief.catalog)
    selection = None
    if request.population != "domain":
        selection = brief.rows_to_judge(request.data, request.seed, ", or --population domain")
    source = selection.source if selection else None
    brief.need_features(source)
    if request.exact:
        check_countable(Variants(brief.config), brief.config.estimate.exact_limit)
    with Team(resources, progress, fused_only=request.engine == "fused", trains=False) as team:
        subject = Subject.load(brief, Choice(request.engine, resources.device, team.gpus), progress)
        variants, label = subject.blueprint.variants, brief.config.data.label
        classes = subject.find_classes(brief, source, progress)
        if source is not None and label is not None and not source.has_column(label):
            brief.notices.append(_no_labels(source, label))
            label = None
        if request.robust:
            if label is None:
                _refuse("--robust needs rows with labels. Set data.label.")
            subject = subject.under_threat(brief.config.frl)
        draws = brief.config.estimate.samples or default_samples(variants)

        def survey() -> Survey:
            labelled_only = request.data is None and not request.every_row
            reader = brief.reader(label, classes, labelled_only=labelled_only)
            rows = selection.tasks(reader) if selection else Tasks()
            samples = 0 if request.population == "data" else draws
            return Survey(
                variants, classes, request.seed, samples, rows, request.exact, request.robust
            )

        focus_class(brief.config, survey())  # Checks the columns too, before any worker starts.
        ledger = Ledger() if books is None else books.ledger(subject.fingerprints, source)
        measured = finished = None if books is None else books.result()
        if finished is not None and page is None:
            return finished
        subject.equip(team, progress)
        if measured is None:
            if (width := request.precision) is not None:
                draws = Estimator(survey(), team, progress).draws_for(subject.state, width)
            measured = brief.filling(
                lambda: Estimator(survey(), team, progress).measure(
                    subject.state, "Measuring", ledger
                )
            )
            measured = _judged(measured, brief, request)
        if page is not None:
            models = [(subject.state, measured)]
            audited = brief.filling(lambda: audit(brief.config, survey(), models, team, progress))
            pages.write(page, pages.of_measurement(measured, audited))
        work = workload(team)
    for node in work.nodes if team.workers else ():
        progress.note(f"Node {node.node[:8]} ({node.host}) measured {node.measured_rows:,} rows.")
    if books is not None and finished is None:
        books.close(measured, work)
    return measured


def _judged(measured: Measurement, brief: Brief, request: Request) -> Measurement:
    """With its gates, and all that there is to warn of."""
    limits, notices = brief.config.gate, [*brief.notices, *measured.warnings]
    if request.fail_above is not None:
        limits = Limits(domain=request.fail_above, data=request.fail_above)
    else:
        notices += [
            Notice("gate_skipped", f"gate.{name} was not checked: {noun} were not measured.")
            for name, noun in POPULATIONS.items()
            if getattr(limits, name) is not None and not measured.entries(name)
        ]
    return replace(measured, gates=tuple(limit_gates(measured, limits)), warnings=tuple(notices))


def _refuse(message: str) -> NoReturn:
    raise InputError("usage", message)


def _no_labels(source: Source, label: str) -> Notice:
    return Notice(
        "no_labels",
        f"{source.location} has no column {label!r}, so accuracy is not measured. To measure it, "
        f"set data.label. {suggest(label, source.schema.names)}",
    )
