"""`gapless export`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from gapless.cli.app import BUILD, ProjectionName, app, err, open_project
from gapless.errors import InvalidInput, counted


@app.command(rich_help_panel=BUILD, epilog="Example: gapless export revenue --to revenue.parquet")
def export(
    name: ProjectionName,
    to: Annotated[
        Path, typer.Option(metavar="FILE", help="A .parquet, .csv, .jsonl or .xlsx file to write.")
    ],
    as_of: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Compute it from the events that were stored by then."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the file if it exists.")
    ] = False,
) -> None:
    """Write a table to a file, as it is now or as it stood at a past time."""
    from gapless.core.settings import check_name
    from gapless.ops.export import files, rows

    check_name("projection", name)
    with open_project() as project:
        if as_of is None:
            source = rows.present(project.models, name)
        else:
            from gapless.ops.export import past

            source = past.as_of(project, name, _parse_time(as_of))
        count, remarks = files.write(source, to, overwrite=overwrite)
    for remark in remarks:
        err.print(remark)
    err.print(f"Wrote {counted(count, 'row')} to {to}.")


def _parse_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"--as-of: {text!r} is not a time. Write it as 2024-03-31T18:00:00+02:00. Without an "
            "offset, it is in UTC."
        ) from None
