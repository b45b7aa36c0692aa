"""``report``: a page for runs that are finished."""

from collections.abc import Sequence
from pathlib import Path

from ruler_dist.core.storage import Location
from ruler_dist.reports import pages
from ruler_dist.results.measurement import Measurement
from ruler_dist.runs.folder import RunFolder
from ruler_dist.runs.ownership import claim_file
from ruler_dist.stats.intervals import interval


def report(locations: Sequence[str], output: Path) -> None:
    pages.check_suffix(output)
    runs = [RunFolder(each) for each in dict.fromkeys(locations)]
    for run in runs:
        run.check_finished()
    own_page = runs[0].page.resolve().text == Location(output).resolve().text
    output = claim_file(output, may_be=output.name if own_page and len(runs) == 1 else "")
    if len(runs) == 1:
        page = pages.of_repair(runs[0].read_report(), runs[0].read_history(), runs[0].read_audit())
    else:
        names = [run.location.name for run in runs]
        if len(set(names)) < len(names):
            names = [str(run.location) for run in runs]
        reports = {name: run.read_report() for name, run in zip(names, runs, strict=True)}
        accuracies = {name: _accuracy_interval(each.after) for name, each in reports.items()}
        page = pages.of_comparison(reports, accuracies)
    pages.write(output, page)


def _accuracy_interval(measurement: Measurement) -> tuple[float, float]:
    """A run without a sensitive attribute has no count of its rows here."""
    entries = measurement.entries("data")
    rows = entries[-1].total if entries else 0
    return interval((measurement.accuracy or 0) * rows, rows)
