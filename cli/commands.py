"""The commands. Each imports its job when it runs, which keeps ``--help`` quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import ruler_dist
from ruler_dist.config.schema import MethodName
from ruler_dist.errors import InputError

from . import options

GATE_NOT_MET = 3

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(ruler_dist.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Find and repair individual discrimination in neural networks.

    Exit status: 0 done, 1 failed while running, 2 bad input, 3 a gate was not met.
    """


@app.command()
def repair(
    config: Annotated[
        str | None,
        typer.Argument(metavar="CONFIG", help="Default: ./ruler.toml, or else the demo."),
    ] = None,
    method: Annotated[
        MethodName | None, typer.Option(case_sensitive=False, help="Default: ruler-plus.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Default: 70, more on small data.")] = None,
    eta: Annotated[
        float | None, typer.Option(help="The cap on instances in a batch. Default: 0.3.")
    ] = None,
    model: options.Model = None,
    weights: options.Weights = None,
    out: Annotated[
        str | None, typer.Option(help="The run folder or URI. Default: a new one under runs/.")
    ] = None,
    resume: options.Resume = False,
    demo: Annotated[bool, typer.Option("--demo", help="Repair the built-in demo.")] = False,
    samples: options.Samples = None,
    seed: Annotated[int | None, typer.Option(help="Default: the config's, or 0.")] = None,
    workers: options.Workers = None,
    address: options.Address = None,
    wait: options.Wait = 30,
    device: options.Device = "auto",
    trainer_device: Annotated[
        Literal["auto", "cpu", "cuda"],
        typer.Option(case_sensitive=False, help="auto keeps a small fused network on the CPU."),
    ] = "auto",
    engine: options.Engine = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Repair a model, or train one and repair it, and measure it before and after."""
    import msgspec

    from ruler_dist.cluster.resources import Resources
    from ruler_dist.config.files import load_config
    from ruler_dist.data.demo import write_demo
    from ruler_dist.jobs import repair as job
    from ruler_dist.jobs.brief import Brief
    from ruler_dist.runs.folder import claim_run

    from . import display, summary

    path = _choose_config(
        config, demo, customised=bool(out or address or model or weights or assignments)
    )
    overrides = options.overrides(
        assignments,
        {
            "repair.method": method,
            "repair.epochs": epochs,
            "repair.eta": eta,
            "repair.seed": seed,
            "repair.engine": engine,
            "model.model": model,
            "model.weights": weights,
            "estimate.samples": options.whole(samples),
        },
    )
    resources = Resources(workers, device, trainer_device, address, wait)
    with display.progress() as progress, claim_run(out, resume=resume) as run:
        if path is None:
            reason = "" if demo else "No config was given and there is no ruler.toml here. "
            progress.note(f"{reason}Running the built-in demo, on synthetic lending data.")
            path = str(write_demo(run.demo_data))
            overrides = {"data.train": run.demo_data.text, **overrides}
        with display.offering_resume(run):
            report = job.repair(Brief(load_config(path, overrides)), run, resources, progress)
    if as_json:
        display.print_json({**msgspec.structs.asdict(report), "run": str(run.location)})
    else:
        summary.print_report(report, str(run.location))
    if not report.passed:
        raise typer.Exit(GATE_NOT_MET)


@app.command()
def estimate(
    source: options.Source,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Measure every row of this, not the test split."),
    ] = None,
    population: Annotated[
        Literal["domain", "data", "both"],
        typer.Option(case_sensitive=False, help="Uniform draws, real rows, or both."),
    ] = "both",
    samples: options.Samples = None,
    model: options.Model = None,
    weights: options.Weights = None,
    out: Annotated[
        str | None, typer.Option(help="A folder or URI in which to save measurement.json.")
    ] = None,
    resume: options.Resume = False,
    seed: Annotated[int, typer.Option(help="Seeds the draws.")] = 0,
    workers: options.Workers = None,
    address: options.Address = None,
    wait: options.Wait = 30,
    device: options.Device = "auto",
    engine: options.Engine = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model's unfairness, with intervals, and its accuracy."""
    from ruler_dist.cluster.resources import Resources
    from ruler_dist.jobs import estimate as job
    from ruler_dist.jobs.books import open_books
    from ruler_dist.jobs.brief import Brief, open_source

    from . import display, summary

    named = {
        "model.model": model,
        "model.weights": weights,
        "estimate.samples": options.whole(samples),
    }
    config = open_source(source, options.overrides(assignments, named))
    request = job.Request(population, data, seed, engine or "auto")
    resources = Resources(workers, device, address=address, wait=wait)
    with display.progress() as progress, open_books(out, resume=resume) as books:
        measurement = job.estimate(Brief(config), request, resources, progress, books)
    if as_json:
        display.print_json(measurement)
    else:
        summary.print_measurement(measurement)


@app.command()
def predict(
    source: options.Source,
    rows: Annotated[
        str, typer.Option("--input", metavar="PATH", help="CSV, Parquet or Arrow IPC rows.")
    ],
    output: Annotated[Path, typer.Option(help="The table to write: .csv or .parquet.")],
    model: options.Model = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    assignments: options.Assignments = None,
) -> None:
    """Write each row with the model's prediction and probabilities."""
    from ruler_dist.jobs import predict as job
    from ruler_dist.jobs.brief import Brief, open_source
    from ruler_dist.models.replica import Choice

    from . import display, summary

    named = {"model.model": model, "model.weights": weights}
    brief = Brief(open_source(source, options.overrides(assignments, named)))
    with display.progress() as progress:
        count, warnings = job.predict(
            brief, rows, output, Choice(engine or "auto", device), progress
        )
    summary.print_written(f"Wrote {count:,} rows to {output}", warnings)


@app.command()
def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help="CSV, Parquet or Arrow IPC rows.")],
    sensitive: Annotated[str, options.names("The columns that must not change a decision.")],
    label: Annotated[str | None, typer.Option(help="The column with the right answer.")] = None,
    output: Annotated[Path, typer.Option(help="The config to write.")] = Path("ruler.toml"),
    ignore: Annotated[str | None, options.names("Columns to leave out.")] = None,
    categorical: Annotated[str | None, options.names("Columns that are categories.")] = None,
    columns: Annotated[str | None, options.names("CSV: the header, if it has none.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="CSV: what separates cells.")] = None,
    decimal: Annotated[str | None, typer.Option(help="CSV: the decimal mark, . or ,")] = None,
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
        "data.sensitive": options.listed(sensitive),
        "data.ignore": options.listed(ignore),
        "data.categorical": options.listed(categorical),
        "data.csv.columns": options.listed(columns),
        "data.csv.delimiter": delimiter,
        "data.csv.decimal": decimal,
        "data.csv.encoding": encoding,
        "data.csv.missing": options.listed(missing),
    }
    findings = job.init(load_config(None, options.overrides(None, settings)), output)
    summary.print_findings(findings, output)


@app.command()
def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    output: Annotated[Path, typer.Option(help="The file to write. A .json goes beside it.")],
    kind: Annotated[
        Literal["pt2", "onnx"] | None,
        typer.Option("--format", case_sensitive=False, help="Default: by the extension."),
    ] = None,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Build the encoding and the threshold in.")
    ] = False,
) -> None:
    """Write a run's model for plain torch or onnxruntime, with a description in JSON."""
    from ruler_dist.jobs import export as job
    from ruler_dist.jobs.brief import Brief, open_source

    from . import display

    with display.progress() as progress:
        described = job.export(Brief(open_source(run, {})), output, kind, standalone, progress)
    print(f"Wrote {output} and {described}")


def _choose_config(given: str | None, demo: bool, customised: bool) -> str | None:
    """None stands for the demo, which must never pass for a run on the user's own data."""
    if demo and given is not None:
        raise InputError("usage", "Give a config or --demo, not both.")
    if demo or given is not None:
        return given
    if (usual := Path("ruler.toml")).exists():
        return str(usual)
    if customised:
        raise InputError(
            "missing_file",
            "No config was given and there is no ruler.toml here. Name one, or add --demo.",
        )
    return None
