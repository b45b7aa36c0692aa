"""Reports for people: each is one HTML file, with no script and nothing to fetch."""

import functools
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from ruler_dist.core.errors import InputError
from ruler_dist.core.spelling import spell
from ruler_dist.core.storage import replacing
from ruler_dist.reports import charts, findings, headlines, repair_findings, trade_offs
from ruler_dist.results import wording
from ruler_dist.results.alternatives import Alternatives
from ruler_dist.results.audit import Audit, Subject
from ruler_dist.results.cautions import CAUTIONS
from ruler_dist.results.measurement import Measurement
from ruler_dist.results.report import HistoryLine, Report

if TYPE_CHECKING:
    import jinja2


def of_repair(report: Report, history: Sequence[HistoryLine], audit: Audit | None) -> str:
    return _render(
        "model.html",
        report=report,
        models={"Before": report.before, "After": report.after},
        verdict=headlines.of_repair(report),
        gates=report.gates,
        warnings=report.warnings,
        history=history,
        audit=audit,
        subject=audit and audit.subject,
        created=report.created,
    )


def of_measurement(measurement: Measurement, audit: Audit) -> str:
    return _of_one("model.html", "This model", measurement, audit, audit.subject)


def of_log(measurement: Measurement, subject: Subject) -> str:
    return _of_one("log.html", "This log", measurement, None, subject)


def _of_one(
    template: str, name: str, measurement: Measurement, audit: Audit | None, subject: Subject | None
) -> str:
    return _render(
        template,
        report=None,
        subject=subject,
        models={name: measurement},
        verdict=headlines.of_measurement(measurement),
        gates=measurement.gates,
        warnings=measurement.warnings,
        history=(),
        audit=audit,
        created=now(),
    )


def of_comparison(
    reports: Mapping[str, Report], accuracies: Mapping[str, tuple[float, float]]
) -> str:
    return _render(
        "comparison.html", reports=reports, verdict=headlines.of_comparison(reports, accuracies)
    )


def of_alternatives(result: Alternatives) -> str:
    verdict = trade_offs.verdict(result)
    return _render("alternatives.html", result=result, verdict=verdict, trade_offs=trade_offs)


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError("usage", f"Cannot write a report to {path}: name an .html file.")


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> "jinja2.Environment":
    """It keeps the templates that it has compiled."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "wording": wording,
        "charts": charts,
        "findings": findings,
        "repair_findings": repair_findings,
        "zip": zip,
        "cautions": CAUTIONS,
    }
    environment.filters |= {
        "percent": wording.percent,
        "number": "{:,}".format,
        "spell": lambda value: (
            "(missing)"
            if value is None
            else f"{value:.7g}"
            if isinstance(value, float)
            else spell(value)
        ),
        "of": _share,
        "fixed": lambda value: "n/a" if value is None else f"{value:.2f}",
        "scores": wording.scores,
    }
    return environment


def _share(count: float | None, total: int) -> str:
    return "n/a" if count is None or not total else wording.share(count / total)


def write(path: Path, page: str) -> None:
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
