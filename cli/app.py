"""The list of commands. Each imports its job when it runs, which keeps ``--help`` quick."""

from typing import Annotated

import typer

from ruler_dist.core.version import VERSION

from . import alternatives, local, sharded

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Find and repair individual discrimination in models.

    Exit status: 0 done, 1 failed while running, 2 bad input, 3 a gate was not met.
    """


for command in (
    local.init,
    sharded.repair,
    sharded.estimate,
    sharded.generate,
    alternatives.alternatives,
    local.predict,
    local.export,
    local.report,
):
    app.command()(command)
