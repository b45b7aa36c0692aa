"""The commands whose work can be spread over Ray."""

import functools
from pathlib import Path
from typing import Annotated, Literal

import typer

from ruler_dist.config.schema import MethodName, StrategyName
from ruler_dist.core.errors import InputError

from . import options

GATE_NOT_MET = 3


def repair(
    config: Annotated[
        str | None,
        typer.Argument(metavar="CONFIG", help="Default: ./ruler.toml, or else the demo."),
    ] = None,
    method: Annotated[
        MethodName | None,
        typer.Option(case_sensitive=False, help="Default: the config's, or neutral."),
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Default: by the method and the data.")] = None,
    eta: Annotated[
        float | None, typer.Option(help="The cap on instances in a batch. Default: 0.3.")
    ] = None,
    model: options.Model = None,
    weights: options.Weights = None,
    activation: options.Activation = None,
    out: Annotated[
        str | None, typer.Option(help="The run folder or URI. Default: a new one under runs/.")
    ] = None,
    resume: options.Resume = False,
    demo: Annotated[bool, typer.Option("--demo", help="Repair the built-in demo.")] = False,
    samples: options.Samples = None,
    seed: Annotated[int | None, typer.Option(help="Default: the config's, or 0.")] = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    trainers: Annotated[
        int | None, typer.Option(min=1, help="Trainers that share each batch, for a large network.")
    ] = None,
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
    """Repair a model, or a new one, and measure it before and after."""
    import msgspec

    from ruler_dist.config.files import load_config
    from ruler_dist.data.demo import write_demo
    from ruler_dist.jobs.inputs.context import JobContext
    from ruler_dist.jobs.repair import run as job
    from ruler_dist.runs.ownership import claim_run
    from ruler_dist.runtime.resources import Resources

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
            "repair.trainers": trainers,
            "repair.engine": engine,
            "model.model": model,
            "model.weights": weights,
            "model.activation": activation,
            "estimate.samples": options.whole(samples),
        },
    )
    resources = Resources(workers, device, trainer_device, address, wait, threads)
    with display.progress() as progress, claim_run(out, resume=resume) as run:
        if path is None:
            reason = "" if demo else "No config was given and there is no ruler.toml here. "
            progress.note(f"{reason}Running the built-in demo, on synthetic lending data.")
            path = str(write_demo(run.demo_data))
            overrides = {"data.train": run.demo_data.text, **overrides}
        with display.offering_resume(run):
            report = job.repair(
                JobContext.of(load_config(path, overrides)), run, resources, progress
            )
    if as_json:
        display.print_json({**msgspec.structs.asdict(report), "run": str(run.location)})
    else:
        summary.print_report(report, str(run.location))
    if not report.passed:
        raise typer.Exit(GATE_NOT_MET)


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
    precision: Annotated[
        float | None,
        typer.Option(metavar="WIDTH", help="Draw enough for intervals this wide, such as 0.001."),
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Count the whole domain.")] = False,
    fail_above: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Exit with 3 if an upper bound is above this fraction."),
    ] = None,
    robust: Annotated[
        bool, typer.Option("--robust", help="Also attack each row, for robust errors by class.")
    ] = False,
    proxies: Annotated[
        bool, typer.Option("--proxies", help="Also measure what comes through other features.")
    ] = False,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Also compare groups for each value, or date's month."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report, as one HTML file.")
    ] = None,
    model: options.Model = None,
    weights: options.Weights = None,
    activation: options.Activation = None,
    out: Annotated[
        str | None, typer.Option(help="A folder or URI in which to save measurement.json.")
    ] = None,
    resume: options.Resume = False,
    seed: Annotated[int, typer.Option(help="Seeds the draws.")] = 0,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    wait: options.Wait = 30,
    device: options.Device = "auto",
    engine: options.Engine = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model's unfairness and accuracy, or the groups in a log of decisions."""
    from ruler_dist.jobs.estimate import run as job
    from ruler_dist.jobs.estimate.store import open_store
    from ruler_dist.jobs.inputs.context import JobContext
    from ruler_dist.runtime.resources import Resources

    from . import display, summary

    named = {
        "model.model": model,
        "model.weights": weights,
        "model.activation": activation,
        "estimate.samples": options.whole(samples),
    }
    context = JobContext.open(source, options.overrides(assignments, named))
    request = job.EstimateOptions(
        population,
        data,
        seed,
        engine or "auto",
        samples=samples,
        exact=exact,
        precision=precision,
        fail_above=fail_above,
        robust=robust,
        proxies=proxies,
        by=by,
        report=report,
    )
    resources = Resources(workers, device, address=address, wait=wait, threads=threads)
    with display.progress() as progress, open_store(out, resume=resume) as store:
        measurement = job.estimate(context, request, resources, progress, store)
    if as_json:
        display.print_json(measurement)
    else:
        summary.print_measurement(measurement)
    if not measurement.passed:
        raise typer.Exit(GATE_NOT_MET)


def generate(
    source: options.Source,
    output: options.Table,
    strategy: Annotated[
        StrategyName | None,
        typer.Option(case_sensitive=False, help="Default: ruler, or aequitas for an ONNX file."),
    ] = None,
    attributes: Annotated[str | None, options.names("Vary only these sensitive ones.")] = None,
    count: Annotated[
        float | None, typer.Option(metavar="N", help="Stop at N. Default: 1000, or --seconds.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop after so long a search.")] = None,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Rows to start from, or to list the IDIs of.")
    ] = None,
    model: options.Model = None,
    weights: options.Weights = None,
    activation: options.Activation = None,
    seed: Annotated[int, typer.Option(help="Seeds the search.")] = 0,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    wait: options.Wait = 30,
    device: options.Device = "auto",
    engine: options.Engine = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Write discriminatory instances, each with its counterpart."""
    from ruler_dist.data.files.writing import write_table
    from ruler_dist.jobs import generate as job
    from ruler_dist.jobs.inputs.context import JobContext
    from ruler_dist.runtime.resources import Resources

    from . import display, summary

    named = {"model.model": model, "model.weights": weights, "model.activation": activation}
    context = JobContext.open(source, options.overrides(assignments, named))
    varied = tuple(options.listed(attributes) or ())
    order = job.GenerateOptions(strategy, varied, count, seconds, data, seed, engine or "auto")
    output = context.claim(output, data)
    resources = Resources(workers, device, address=address, wait=wait, threads=threads)
    with display.progress() as progress:
        made = job.generate(
            context, order, functools.partial(write_table, output), resources, progress
        )
    if as_json:
        display.print_json(made)
    else:
        summary.print_written(
            f"Wrote {made.count:,} IDIs to {output}, from {made.checked:,} points in "
            f"{made.seconds:.1f} s. {made.groups:,} of them differ in more than sensitive values.",
            made.warnings,
        )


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
