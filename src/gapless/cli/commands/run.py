"""`gapless run`."""

from typing import Annotated

import typer

from gapless.cli.app import BUILD, app, err, open_project
from gapless.errors import InvalidInput, Unavailable


@app.command(rich_help_panel=BUILD, epilog="Example: gapless run --once")
def run(
    once: Annotated[bool, typer.Option("--once", help="Stop when caught up.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE_OR_NAME",
            help="source, relay, projector, sink, or the name of one. Repeatable.",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="PORT", help="Serve /metrics, /health and /ready on loopback, or on HOST:PORT."
        ),
    ] = None,
) -> None:
    """Relay events to Kafka and keep the read models up to date."""
    from gapless.ops import checks
    from gapless.ops.monitoring.workers import MonitoredRun, monitored

    with open_project() as project:
        # The port in the settings belongs to the service, beside which a single pass may run.
        address = listen if once or listen is not None else project.settings.monitoring.listen
        work = MonitoredRun(project, once=once, only=only or ())
        try:
            with monitored(project, work, address):
                if not once:
                    err.print("Running. Ctrl-C stops it.")
                failures = work()
        except KeyboardInterrupt:
            if once:
                raise
            return
        is_away = any(isinstance(each, Unavailable) for each in failures)
        failing = {} if is_away else checks.failing(project, only or ())
    for name, check in failing.items():
        err.print(f"{name}: {check.advice[0]} See `gapless status`.")
    if failures:
        err.print("Not caught up: see above, or `gapless status`.")
        raise typer.Exit(2 if any(isinstance(each, InvalidInput) for each in failures) else 1)
    if failing:
        err.print("Caught up, and a check fails.")
        raise typer.Exit(1)
    err.print("Caught up.")
