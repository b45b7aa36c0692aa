"""The options that several commands share, and how options become config overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

Source = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="A run folder, or a config with --weights.")
]
Weights = Annotated[
    Path | None,
    typer.Option(help="The state dict (.safetensors or .pt) of a Linear/ReLU stack."),
]
Workers = Annotated[
    int, typer.Option(min=0, help="Generator actors on a local Ray. 0 works in this process.")
]
Device = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option(case_sensitive=False, help="Where replicas compute. auto takes any GPUs."),
]
Engine = Annotated[
    Literal["auto", "fused", "torch"] | None,
    typer.Option(case_sensitive=False, help="auto is fused on a CPU and torch on a GPU."),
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


def overrides(assignments: list[str] | None, options: Mapping[str, object]) -> dict[str, object]:
    """Config values by dotted key: each ``--set``, then each named option that was given."""
    from ruler_dist.config.files import parse_assignment

    values = dict(map(parse_assignment, assignments or []))
    for key, value in options.items():
        if value is not None:
            values[key] = str(value) if isinstance(value, Path) else value
    return values


def whole(number: float | None) -> float | int | None:
    """``1e6`` as an integer. Any other number is left for the config's check to refuse."""
    return int(number) if number is not None and number.is_integer() else number
