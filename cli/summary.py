"""Results for people: a table, then what they must not miss."""

import itertools
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from ruler_dist.config.images import image_of
from ruler_dist.config.schema import Limits
from ruler_dist.core.notices import Notice
from ruler_dist.core.spelling import spell
from ruler_dist.data.inference.features import InferredConfig
from ruler_dist.reports import findings, headlines, repair_findings, trade_offs
from ruler_dist.results import wording
from ruler_dist.results.alternatives import Alternatives
from ruler_dist.results.disparities import lowest_ratio, lowest_ratios
from ruler_dist.results.measurement import Gate, Measurement
from ruler_dist.results.report import Report

# How the names begin of the gates on aims and on constraints.
_PROMISES = "min_", "class_constraints", "model_constraints"
# The lines of a table that fit a screen.
_MOST_LINES = 36


def print_measurement(measurement: Measurement) -> None:
    headings = (
        ("Unfairness", "Rate (95% interval)", "IDIs") if measurement.unfairness else ("", "Rate")
    )
    table = _table(*headings)
    for entry in measurement.unfairness:
        counted = "" if entry.count is None else f"{entry.count:,} of {entry.total:,}"
        table.add_row(wording.name(entry), wording.rate(entry), counted)
    table.add_section()
    for name, score in wording.scores(measurement).items():
        table.add_row(name, wording.score(name, score))
    for name, cell in () if measurement.is_log else _group_rows(measurement):
        table.add_row(name, cell)
    console = _console()
    console.print(table)
    if measurement.is_log:
        console.print(_groups_table(measurement))
    if measurement.slices:
        console.print(_slices_table(measurement))
    for line in (*wording.proof(measurement), *wording.links(measurement)):
        console.print(line, soft_wrap=True)
    _print_warnings(console, measurement.warnings)
    _print_gates(console, measurement.gates)
    _print_verdict(console, headlines.of_measurement(measurement), measurement, None)


def _groups_table(measurement: Measurement) -> Table:
    outcome = "Mean" if measurement.is_regression else "Selected"
    table = _table("Group", "Rows", outcome, "Ratio (95% interval)")
    largest = sorted(measurement.groups, key=lambda each: -each.rows)[:_MOST_LINES]
    for rate in (each for each in measurement.groups if each in largest):
        figures = wording.outcome(measurement, rate.selected), wording.ratio(rate)
        shown = ("too few rows", "") if rate.selected is None else figures
        table.add_row(f"{rate.attribute} {rate.group}", f"{rate.rows:,}", *shown)
    if len(largest) < len(measurement.groups):
        table.caption = f"The {len(largest)} largest groups. --json has all."
    return table


def _slices_table(measurement: Measurement) -> Table:
    table = _table(str(measurement.by), "Rows", *(f"Lowest by {a}" for a in measurement.attributes))
    for part in measurement.slices[-_MOST_LINES:]:
        found = (lowest_ratio(measurement.of_slice(part), a) for a in measurement.attributes)
        cells = (f"{e.rate.group} {wording.ratio(e.rate)}" if e else "too few rows" for e in found)
        table.add_row(spell(part.value), f"{part.rows:,}", *cells)
    if len(measurement.slices) > _MOST_LINES:
        table.caption = f"The last {_MOST_LINES} slices. --json and --report have all."
    return table


def print_report(report: Report, folder: str) -> None:
    table = _table("Unfairness" if report.after.unfairness else "", "Before", "After", "Change")
    for old, new in zip(report.before.unfairness, report.after.unfairness, strict=True):
        table.add_row(
            wording.name(old), wording.rate(old), wording.rate(new), wording.change(old, new)
        )
    table.add_section()
    by_class = any(gate.name == "class_constraints" for gate in report.gates)
    before = wording.scores(report.before, by_class=by_class)
    for name, now in wording.scores(report.after, by_class=by_class).items():
        shown = (
            wording.score(name, *each) for each in ([before[name]], [now], [now, before[name]])
        )
        table.add_row(name, *shown)
    for name, *cells in _group_rows(report.before, report.after):
        table.add_row(name, *cells)
    console = _console()
    if headlines.changed_nothing(report):
        console.print("The repair changed no decision on the test rows.")
    train, fitted = report.rows["train"], report.rows.get("fitted") or report.rows["train"]
    rows = f"a sample of {fitted:,} of {train:,}" if fitted < train else f"{fitted:,}"
    console.print(
        f"{report.method} on {rows} {'synthetic ' if report.synthetic else ''}"
        f"rows: {report.outcome}, in {report.seconds:.0f} s"
    )
    console.print(table)
    for draws in report.before.entries("domain")[:1]:
        console.print(
            f"Possible applicants: {draws.total:,} uniform draws. "
            f"Real rows: the {report.rows['test']:,} test rows. In brackets: 95% intervals.",
            soft_wrap=True,
        )
    if (changes := report.changes) is not None:
        console.print(
            f"Changed decisions: {changes.changed:,}, of which {changes.needless:,} where no "
            "attribute had mattered.",
            soft_wrap=True,
        )
    for line in (
        *wording.proof(report.after),
        *wording.links(report.after),
        *repair_findings.prices(report),
        *report.remarks,
    ):
        console.print(line, soft_wrap=True)
    if report.workers:
        busy = ", ".join(f"{each.role} {each.busy_seconds:.1f} s" for each in report.time)
        console.print(
            f"{report.workers} workers on {len(report.nodes)} node(s). Busy: {busy}. "
            f"Bottleneck: {report.bottleneck}.",
            soft_wrap=True,
        )
    _print_warnings(console, report.warnings)
    _print_gates(console, report.gates)
    _print_verdict(console, headlines.of_repair(report), report.after, report)
    console.print(f"Saved the run in {folder}. Its report.html tells more.", soft_wrap=True)


def print_alternatives(result: Alternatives) -> None:
    tpr = [] if result.original.tpr_ratio is None else ["TPR ratio"]
    table = _table(
        "Candidate", "Lowest ratio", "Group", *tpr, trade_offs.measure(result), "Frontier"
    )
    names = ["The model now", *map(trade_offs.name, result.candidates)]
    for name, each in zip(names, [result.original, *result.candidates], strict=True):
        figures = (
            trade_offs.ratio(each),
            each.group or "",
            *(trade_offs.tpr_ratio(each) for _ in tpr),
            trade_offs.quality(each),
        )
        table.add_row(name, *figures, "yes" if each.on_frontier else "")
    console, verdict = _console(), trade_offs.verdict(result)
    console.print(table)
    console.print(
        f"On {result.rows['test']:,} test rows, with 95% intervals. For a minimum ratio the "
        "attribute steers a shift of the scores, which some laws forbid."
        + (" So it does in this plain repair." if result.removes_proxies else ""),
        soft_wrap=True,
    )
    console.print(f"\n{verdict.headline}", style="bold", soft_wrap=True)
    for sentence in verdict.sentences:
        console.print(sentence, soft_wrap=True)


def print_inferred(inferred: InferredConfig, path: Path) -> None:
    console, config = _console(), inferred.config
    if config.data.is_log:
        _print_warnings(console, inferred.warnings)
        command = f"ruler-dist estimate {shlex.quote(str(path))}"
        console.print(f"Wrote {path}, for a log. Read it, then run: {command}", soft_wrap=True)
        return
    if image := image_of(config.features):
        shape, command = " by ".join(map(str, image.shape)), f"repair {shlex.quote(str(path))}"
        message = f"Wrote {path}, for images of {shape}. Read it, then run: ruler-dist {command}"
        console.print(f"{message} --model FILE.py:NAME", soft_wrap=True)
        return
    categories = sum(feature.type == "category" for feature in config.features.values())
    console.print(
        f"Wrote {path}. Numbers: {len(config.features) - categories}. Categories: {categories}. "
        f"Sensitive: {', '.join(config.data.sensitive)}.",
        soft_wrap=True,
    )
    for name, reason in inferred.left_out.items():
        console.print(f"Left out {name!r}: {reason}", soft_wrap=True)
    _print_warnings(console, inferred.warnings)
    console.print(f"Read it, then run: ruler-dist repair {shlex.quote(str(path))}", soft_wrap=True)


def print_written(what: str, warnings: Iterable[Notice]) -> None:
    console = _console()
    _print_warnings(console, warnings)
    console.print(what, soft_wrap=True)


def _group_rows(*measurements: Measurement) -> Iterator[tuple[str, ...]]:
    """The lowest ratio of each attribute, and its largest proxy part, in each."""
    last = measurements[-1]
    for lowest, _, _ in lowest_ratios(last):
        index = (last.groups + last.intersections).index(lowest)
        rates = ((each.groups + each.intersections)[index] for each in measurements)
        yield f"Ratio: {lowest.attribute} {lowest.group}", *map(wording.ratio, rates)
    small = {
        (each.attribute, each.group) for each in last.groups + last.intersections if each.small
    }
    gaps = [
        n
        for n, g in enumerate(last.gaps)
        if g.proxy is not None and (g.attribute, g.group) not in small
    ]
    for _, own in itertools.groupby(gaps, lambda n: last.gaps[n].attribute):
        index = max(own, key=lambda n: abs(last.gaps[n].proxy or 0))
        parts = (wording.gap(each, each.gaps[index].proxy) for each in measurements)
        yield f"Proxy part: {last.gaps[index].attribute} {last.gaps[index].group}", *parts


def _console() -> Console:
    # Names come from the user's data, so nothing in them is read as markup.
    width = None if sys.stdout.isatty() else 120
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def _print_warnings(console: Console, warnings: Iterable[Notice]) -> None:
    for warning in warnings:
        console.print(f"Warning: {warning.message}", style="yellow", soft_wrap=True)


def _print_verdict(
    console: Console, verdict: headlines.Verdict, measurement: Measurement, report: Report | None
) -> None:
    """Last, where a reader of a terminal looks first."""
    console.print(f"\n{verdict.headline}", style="bold", soft_wrap=True)
    warnings = report.warnings if report else measurement.warnings
    method = report.method if report else None
    groups = findings.groups(measurement) if measurement.comparisons else ()
    limits = verdict.sentences if measurement.is_log else ()
    for line in (*groups, *limits, *findings.remedies(measurement, warnings, method)):
        console.print(line, soft_wrap=True)


def _print_gates(console: Console, gates: Iterable[Gate]) -> None:
    """Those that the user asked for are shown when they pass too."""
    for gate in gates:
        if gate.status != "pass":
            console.print(f"Gate not met: {gate.message}", style="bold red", soft_wrap=True)
        elif gate.name == "ratio_drop":  # It is there by default.
            continue
        elif gate.name in Limits.__struct_fields__ or gate.name.startswith(_PROMISES):
            console.print(f"Gate met: {gate.message}", style="green", soft_wrap=True)
