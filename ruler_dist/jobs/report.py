"""``report``: a page for runs that are finished."""

from collections.abc import Sequence
from pathlib import Path

from ruler_dist.core.storage import Location
from ruler_dist.reports import pages
from ruler_dist.runs.folder import RunFolder
from ruler_dist.runs.ownership import claim_file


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
        page = pages.of_comparison(
            {name: run.read_report() for name, run in zip(names, runs, strict=True)}
        )
    pages.write(output, page)
