"""Implements `gapless reconcile`."""

from contextlib import suppress
from typing import Annotated

import typer

from gapless.cli.app import OPERATE, app, open_project, out
from gapless.errors import InvalidInput, Superseded, counted, did_you_mean


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless reconcile orders")
def reconcile(
    source: Annotated[str, typer.Argument(help="A source that gapless.toml names.")],
) -> None:
    """Read a source's whole table again, for the changes that polling cannot see."""
    from gapless.connectors.sources.progress import Load, SourceCheckpoint
    from gapless.ops.runner.polling import Polling, notes_of

    with open_project() as project:
        if source not in project.settings.sources:
            known = did_you_mean(source, project.settings.sources)
            raise InvalidInput(f"There is no source {source!r}. {known}")
        while True:
            with suppress(Superseded):
                checkpoint = SourceCheckpoint(notes_of(project), source)
                if checkpoint.progress.loads:  # else the first load is still to finish
                    checkpoint.change(load=Load())
                break
        # If `gapless run` holds the source, it does the work, and this one waits for it.
        worker = Polling(project, source, once=True)
        worker.run()
        if worker.trouble:  # the worker has reported it
            raise typer.Exit(2 if isinstance(worker.trouble, InvalidInput) else 1)
        after = SourceCheckpoint(notes_of(project), source).progress
    events = max(after.events - checkpoint.progress.events, 0)
    out.print(f"Reconciled {source}: {counted(events, 'new event')}.")
