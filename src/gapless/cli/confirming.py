"""Asks before a command does what cannot be undone."""

import sys
from typing import Annotated

import typer

from gapless.cli.app import err
from gapless.errors import InvalidInput

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


def confirm(question: str, is_given: bool) -> None:
    if is_given:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise InvalidInput("Nothing has changed, since there is no terminal to ask on. Add --yes.")
    if not typer.confirm(question, err=True):
        err.print("Nothing has changed.")
        raise typer.Exit(1)
