"""The command that looks for less discriminatory alternatives."""

from pathlib import Path
from typing import Annotated

import typer

from . import options


def alternatives(
    source: options.Source,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Test the candidates on these rows, not the test split."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a .csv or .parquet table.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report, as one HTML file.")
    ] = None,
    model: options.Model = None,
    weights: options.Weights = None,
    activation: options.Activation = None,
    seed: Annotated[int | None, typer.Option(help="Default: the config's, or 0.")] = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    wait: options.Wait = 30,
    device: options.Device = "auto",
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Show which features drive a gap, and what a smaller gap would cost."""
    from ruler_dist.jobs import alternatives as job
    from ruler_dist.jobs.inputs.context import JobContext
    from ruler_dist.jobs.inputs.earlier_run import open_original
    from ruler_dist.runtime.resources import Resources

    from . import display, summary

    named = {
        "model.model": model,
        "model.weights": weights,
        "model.activation": activation,
        "repair.seed": seed,
    }
    overrides = options.overrides(assignments, named)
    config = open_original(source, overrides)
    had_test = config.data.test is not None
    if data is not None:
        # Without training rows, these are split as a repair would split them.
        key = "data.train" if config.data.train is None else "data.test"
        config = open_original(source, overrides | {key: data})
    context = JobContext.of(config)
    # The candidates must be fitted on the rows that a repair of this config would use.
    context.catalog.holds_out_test = not had_test
    resources = Resources(workers, device, address=address, wait=wait, threads=threads)
    with display.progress() as progress:
        outputs = job.Outputs(output, report)
        result = job.alternatives(context, outputs, resources, progress)
    if as_json:
        display.print_json(result)
    else:
        summary.print_alternatives(result)
