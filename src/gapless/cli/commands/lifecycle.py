"""`gapless drop` and `gapless rename`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from gapless.cli.app import OPERATE, app, err, open_project, out
from gapless.errors import InvalidInput, printable


class Kind(StrEnum):
    LOG = "log"
    SOURCE = "source"
    TABLE = "table"


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless drop table revenue")
def drop(
    kind: Annotated[Kind, typer.Argument(help="What to drop.")],
    name: Annotated[str, typer.Argument(help="Its name.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Remove a log and its topic, a source and its replication slot, or a table and its state."""
    from gapless.core.settings import check_name
    from gapless.ops.lifecycle import logs, sources, tables

    plan = {Kind.LOG: logs.plan, Kind.SOURCE: sources.plan, Kind.TABLE: tables.plan}[kind]
    with open_project() as project:
        removal = plan(project, check_name(kind, name))
        out.print("This removes, for good:")
        for line in (*(f"  {each}" for each in removal.removes), *removal.affects):
            out.print(printable(line))
        if not (yes or _is_confirmed(f"Drop the {kind} {name}?")):
            err.print("Nothing was dropped.")
            raise typer.Exit(1)
        removal.carry_out()
    err.print(f"Dropped the {kind} {name}.")


def _is_confirmed(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InvalidInput("There is no terminal to ask on, so nothing was dropped. Add --yes.")
    return typer.confirm(question, err=True)


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless rename revenue sales")
def rename(
    old: Annotated[str, typer.Argument(help="A table.")],
    new: Annotated[str, typer.Argument(help="Its new name.")],
) -> None:
    """Rename a table and its projection. It keeps its rows, views and grants."""
    from gapless.ops.lifecycle.renaming import rename

    with open_project() as project:
        for line in rename(project, old, new):
            out.print(line)
    err.print(f"Renamed {old} to {new}.")
