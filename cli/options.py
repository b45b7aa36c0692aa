"""The options that several commands share, and how options become config overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

Source = Annotated[str, typer.Argument(metavar="SOURCE", help="A run folder, or a config.")]
Weights = Annotated[
    str | None,
    typer.Option(
        help="A state dict (.safetensors or .pt): for --model, or of a chain of Linear layers."
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        help="A model's file or a run folder. FILE.py:NAME, package.module:NAME and a pickle "
        "run code."
    ),
]
Activation = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Between the layers of --weights, such as relu or tanh."),
]
Table = Annotated[Path, typer.Option(help="The table to write: .csv or .parquet.")]
Workers = Annotated[
    int | None,
    typer.Option(
        min=0,
        help="Generator actors on Ray. Default: none, or on a cluster one per GPU, else per CPU.",
    ),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="The cores to use without Ray. Default: all.")
]
Address = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="A running Ray cluster. Default: $RAY_ADDRESS."),
]
Wait = Annotated[
    float,
    typer.Option(min=0, help="Give up once a cluster has started no actor for this many seconds."),
]
Resume = Annotated[
    bool, typer.Option("--resume", help="Start in --out, or go on there, or repeat its result.")
]
Device = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option(case_sensitive=False, help="Where replicas compute. auto takes any GPUs."),
]
Engine = Annotated[
    Literal["auto", "fused", "torch"] | None,
    typer.Option(case_sensitive=False, help="auto is fused for a small network on a CPU."),
]
Samples = Annotated[
    float | None,
    typer.Option(metavar="N", help="The number of domain draws, such as 200000 or 1e7."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Override a config value. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]


def names(meaning: str) -> object:
    return typer.Option(metavar="A,B", help=meaning)


def overrides(assignments: list[str] | None, options: Mapping[str, object]) -> dict[str, object]:
    """Config values by dotted key: each ``--set``, then each named option that was given."""
    from ruler_dist.config.files import parse_assignment

    values = dict(map(parse_assignment, assignments or []))
    for key, value in options.items():
        if value is not None:
            values[key] = str(value) if isinstance(value, Path) else value
    return values


def listed(text: str | None) -> list[str] | None:
    """The items of a list that commas separate."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def whole(number: float | None) -> float | int | None:
    """``1e6`` as an integer. Any other number is left for the config's check to refuse."""
    return int(number) if number is not None and number.is_integer() else number
