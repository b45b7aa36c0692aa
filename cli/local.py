"""The commands that read and write files in this process."""

from pathlib import Path
from typing import Annotated

import typer

from . import options


def predict(
    source: options.Source,
    rows: Annotated[
        str, typer.Option("--input", metavar="PATH", help="CSV, Parquet or Arrow IPC rows.")
    ],
    output: options.Table,
    model: options.Model = None,
    weights: options.Weights = None,
    activation: options.Activation = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    assignments: options.Assignments = None,
) -> None:
    """Write each row with the model's prediction and probabilities."""
    from ruler_dist.engines.placement import BackendOptions
    from ruler_dist.jobs import predict as job
    from ruler_dist.jobs.inputs.context import JobContext

    from . import display, summary

    named = {"model.model": model, "model.weights": weights, "model.activation": activation}
    context = JobContext.open(source, options.overrides(assignments, named))
    with display.progress() as progress:
        count, warnings = job.predict(
            context, rows, output, BackendOptions(engine or "auto", device), progress
        )
    summary.print_written(f"Wrote {count:,} rows to {output}", warnings)


def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help="CSV, Parquet or Arrow IPC rows.")],
    sensitive: Annotated[
        str | None, options.names("The columns that must not change a decision. Images have none.")
    ] = None,
    label: Annotated[str | None, typer.Option(help="The column with the right answer.")] = None,
    decision: Annotated[
        str | None, typer.Option(help="For a log: the column with what was decided.")
    ] = None,
    score: Annotated[
        str | None, typer.Option(help="For a log: the column with the second class's probability.")
    ] = None,
    favourable: Annotated[
        str | None,
        typer.Option(help="The label that a person wants. For an amount: high or low."),
    ] = None,
    output: Annotated[Path, typer.Option(help="The config to write.")] = Path("ruler.toml"),
    ignore: Annotated[str | None, options.names("Columns to leave out.")] = None,
    sample_weight: Annotated[str | None, typer.Option(help="The column of weights.")] = None,
    categorical: Annotated[str | None, options.names("Columns that are categories.")] = None,
    columns: Annotated[str | None, options.names("CSV: the header, if it has none.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="CSV: what separates cells.")] = None,
    decimal: Annotated[str | None, typer.Option(help="CSV: the decimal mark, . or ,")] = None,
    thousands: Annotated[str | None, typer.Option(help="CSV: the thousands separator.")] = None,
    escape: Annotated[str | None, typer.Option(help="CSV: what escapes a quote.")] = None,
    encoding: Annotated[str | None, typer.Option(help="CSV: such as cp1252.")] = None,
    missing: Annotated[str | None, options.names("CSV: what stands for no value.")] = None,
) -> None:
    """Write a config for a table, with its features inferred."""
    from ruler_dist.config.files import load_config
    from ruler_dist.jobs import init as job

    from . import summary

    settings = {
        "data.train": data,
        "data.label": label,
        "data.decision": decision,
        "data.score": score,
        "data.favourable": favourable,
        "data.sample_weight": sample_weight,
        "data.sensitive": options.listed(sensitive),
        "data.ignore": options.listed(ignore),
        "data.categorical": options.listed(categorical),
        "data.csv.columns": options.listed(columns),
        "data.csv.delimiter": delimiter,
        "data.csv.decimal": decimal,
        "data.csv.thousands": thousands,
        "data.csv.escape": escape,
        "data.csv.encoding": encoding,
        "data.csv.missing": options.listed(missing),
    }
    inferred = job.init(load_config(None, options.overrides(None, settings)), output)
    summary.print_inferred(inferred, output)


def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    output: Annotated[Path, typer.Option(help="The file to write. A .json goes beside it.")],
    kind: Annotated[
        str | None,
        typer.Option("--format", help="Such as pt2 or onnx. Default: by the extension."),
    ] = None,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Build the encoding and the threshold in.")
    ] = False,
    model: Annotated[
        str | None, typer.Option(help="The original, if it was a Python object or a pickle.")
    ] = None,
) -> None:
    """Write a run's model for plain torch, onnxruntime or its own library."""
    from ruler_dist.jobs.delivery import export as job
    from ruler_dist.jobs.inputs.context import JobContext

    from . import display

    context = JobContext.open(run, options.overrides(None, {"model.model": model}))
    with display.progress() as progress:
        described = job.export(context, output, kind, standalone, progress)
    print(f"Wrote {output} and {described}")


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders.")],
    output: Annotated[Path, typer.Option(help="The page to write.")] = Path("comparison.html"),
) -> None:
    """Write an HTML page that compares runs, or one run's report."""
    from ruler_dist.jobs import report as job

    job.report(runs, output)
    print(f"Wrote {output}")
