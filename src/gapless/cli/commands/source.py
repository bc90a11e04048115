"""Implements `gapless follow` and `gapless reconcile`."""

from typing import Annotated

import typer

from gapless.cli.app import BUILD, OPERATE, app, err, open_project, out
from gapless.errors import InvalidInput, counted, did_you_mean


@app.command(
    rich_help_panel=BUILD, epilog="Example: gapless follow postgresql://me@db/shop orders customers"
)
def follow(
    url: Annotated[str, typer.Argument(help="A PostgreSQL database, or '${VAR}' with its URL.")],
    tables: Annotated[list[str], typer.Argument(help="Its tables to capture.")],
) -> None:
    """Declare a database's tables as sources whose every change is captured."""
    from gapless.connectors.sources.wal.declaring import declare

    with open_project() as project:
        names = declare(project, url, tables)
    for name, table in names.items():
        out.print(f"{table} is latest.{name}")
    err.print("Write a SELECT over them in projections/NAME.sql. `gapless run` then keeps it.")


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless reconcile orders")
def reconcile(
    source: Annotated[str, typer.Argument(help="A source that gapless.toml names.")],
    accept_schema: Annotated[
        bool,
        typer.Option(
            "--accept-schema", help="Take renamed, dropped and retyped columns as they are."
        ),
    ] = False,
    skip_wal: Annotated[
        bool, typer.Option("--skip-wal", help="Give up the changes that are not yet captured.")
    ] = False,
) -> None:
    """Read a source's whole table again, and store the rows that differ."""
    from gapless.ops.runner import sources

    with open_project() as project:
        if source not in project.settings.sources:
            known = did_you_mean(source, project.settings.sources)
            raise InvalidInput(f"There is no source {source!r}. {known}")
        if accept_schema:
            sources.accept_schema(project, source, out.print)
        events, trouble = sources.reconcile(project, source, skips_wal=skip_wal)
    if trouble:  # the worker has reported it
        raise typer.Exit(2 if isinstance(trouble, InvalidInput) else 1)
    out.print(f"Reconciled {source}: {counted(events, 'new event')}.")
