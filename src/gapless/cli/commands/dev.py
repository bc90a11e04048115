"""`gapless dev up` and `gapless dev down`."""

from pathlib import Path
from typing import Annotated

import typer

from gapless.cli.app import DEVELOP, app, err, out
from gapless.core import settings

dev = typer.Typer(
    no_args_is_help=True,
    help="Keep the local Kafka running between commands.",
    epilog="Example: gapless dev up",
)
app.add_typer(dev, name="dev", rich_help_panel=DEVELOP)


@dev.command(epilog="Example: gapless dev up --brokers 3 --metrics")
def up(
    brokers: Annotated[
        int | None,
        typer.Option(min=1, max=9, help="How many brokers.", show_default="as last time, or 1"),
    ] = None,
    metrics: Annotated[
        bool, typer.Option("--metrics", help="Serve the brokers' metrics, on loopback.")
    ] = False,
) -> None:
    """Start the local Kafka, print its bootstrap address, and leave it running."""
    from gapless.kafka.local import stack

    if "bootstrap.servers" in settings.load(Path.cwd()).kafka:
        err.print(
            f"{settings.FILE_NAME} sets bootstrap.servers, so this project's commands go there "
            "and not to the local Kafka."
        )
    state_directory = Path.cwd() / settings.STATE_FOLDER
    out.print(stack.up(state_directory, brokers, metrics=metrics))
    for node, address in stack.exporters(state_directory).items():
        err.print(f"Metrics of node {node}: http://{address}/metrics")


@dev.command(epilog="Example: gapless dev down")
def down() -> None:
    """Stop the local Kafka. Its topics stay on disk."""
    from gapless.kafka.local import stack

    state_directory = Path.cwd() / settings.STATE_FOLDER
    if not state_directory.is_dir():  # a mistake in the settings must not keep a broker running
        settings.load(Path.cwd())
    if stack.down(state_directory):
        err.print("The local Kafka is stopped.")
    else:
        err.print("Other commands use the local Kafka. It stops when the last of them ends.")
