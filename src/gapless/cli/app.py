"""The Typer application, the two output streams and the options that all commands share."""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from typer.core import TyperGroup

from gapless.core.settings import Duration
from gapless.core.telemetry.logs import JsonFormatter, LoggedStream
from gapless.errors import InvalidInput

if TYPE_CHECKING:
    from gapless.tables.context import ProjectContext

BUILD, OPERATE, DEVELOP = "Build", "Operate", "Develop"
"""The panels of `gapless --help`."""


class _Root(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _unlabel_flags(self, ctx)
        return super().parse_args(ctx, args)


def _unlabel_flags(command: Any, context: Any) -> None:
    """Hides the `<bool>` that Typer's help shows after a flag, as if it took a value."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _unlabel_flags(each, context)


app = typer.Typer(
    cls=_Root,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    epilog="Example: gapless demo",
)

# Users' text must stay text, so neither stream reads markup in it.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
GroupId = Annotated[str, typer.Argument(metavar="GROUP", help="The consumers' group id.")]
ProjectionName = Annotated[str, typer.Argument(help="A projection.")]


def open_project() -> "ProjectContext":
    from gapless.tables.context import ProjectContext

    return ProjectContext(Path.cwd())


def parse_position(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9}):0*([1-9]\d{0,17})", text)):
        raise InvalidInput(
            f"{text!r} is not an event's position. Write PARTITION:POSITION, as in 2:17. "
            "Positions count from 1."
        )
    return int(match[1]), int(match[2])


def parse_duration(option: str, text: str) -> float:
    try:
        return Duration.parse(text)
    except ValueError as problem:
        raise InvalidInput(f"{option}: {problem}.") from None


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        out.print(f"gapless {version('gapless')}")
        raise typer.Exit


@app.callback()
def gapless(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show details, Spark's logs and stack traces.")
    ] = False,
    json_logs: Annotated[
        bool,
        typer.Option(
            "--json-logs", envvar="GAPLESS_JSON_LOGS", help="Log as JSON, one object a line."
        ),
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Keep SQL tables exactly equal to a query over an event log, through Kafka and Spark."""
    handler = logging.StreamHandler()
    if json_logs:
        handler.setFormatter(JsonFormatter())
        logging.captureWarnings(True)
        err.file = LoggedStream(logging.getLogger("gapless.cli"))
    logging.basicConfig(format="%(message)s", handlers=[handler])
    logging.getLogger("gapless").setLevel(logging.DEBUG if verbose else logging.INFO)
