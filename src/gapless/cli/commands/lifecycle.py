"""`gapless drop` and `gapless rename`."""

from enum import StrEnum
from typing import Annotated

import typer

from gapless.cli.app import OPERATE, app, err, open_project, out
from gapless.cli.confirming import Yes, confirm
from gapless.errors import printable


class Kind(StrEnum):
    LOG = "log"
    SOURCE = "source"
    TABLE = "table"


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless drop table revenue")
def drop(
    kind: Annotated[Kind, typer.Argument(help="What to drop.")],
    name: Annotated[str, typer.Argument(help="Its name.")],
    yes: Yes = False,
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
        confirm(f"Drop the {kind} {name}?", yes)
        removal.carry_out()
    err.print(f"Dropped the {kind} {name}.")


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
