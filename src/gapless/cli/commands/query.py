"""`gapless query`."""

import logging
import sys
from enum import StrEnum
from typing import Annotated

import typer

from gapless.cli.app import BUILD, app, open_project


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@app.command(
    rich_help_panel=BUILD, epilog="Example: gapless query 'SELECT * FROM revenue' --format csv"
)
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT over the read models.")],
    format: Annotated[Format, typer.Option(help="How to print the rows.")] = Format.TABLE,
) -> None:
    """Read the read models with SQL. Money stays exact, and no JVM starts."""
    from gapless.cli import results
    from gapless.tables.query import read

    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    render = {"table": results.as_table, "csv": results.as_csv, "json": results.as_json}[format]
    to_terminal = sys.stdout.isatty()
    with open_project() as project, read(project.models_url, sql) as result:
        for line in render(result):
            sys.stdout.write((results.escaped(line) if to_terminal else line) + "\n")
    sys.stdout.flush()  # here, a closed pipe ends the command quietly
