"""Makes the workers that run sources, and reconciles a source on request."""

from collections.abc import Callable, Collection
from contextlib import closing, suppress

from gapless.connectors.sources.progress import Load, SourceCheckpoint, notes_of
from gapless.connectors.sources.source import Source
from gapless.connectors.sources.wal.slot import by_database
from gapless.core import jobs, journal
from gapless.errors import GaplessError, InvalidInput, Superseded
from gapless.ops.runner.capturing import Capturing
from gapless.ops.runner.polling import Polling
from gapless.ops.runner.worker import Worker
from gapless.schema.types import Columns
from gapless.tables.context import ProjectContext


def workers(project: ProjectContext, names: Collection[str], once: bool) -> dict[str, Worker]:
    """Workers by the name of a source. The captured sources of one database have one for all."""
    sources = project.settings.sources
    made: dict[str, Worker] = {
        n: Polling(project, n, once) for n in names if not sources[n].capture
    }
    for address, group in by_database(sources).items():
        if set(group) & set(names):
            made |= dict.fromkeys(group, Capturing(project, address, group, once))
    return made


def accept_schema(project: ProjectContext, name: str, tell: Callable[[str], None]) -> None:
    """Gives the source's log the columns that its table has now."""
    with closing(Source(project, name, accepts_schema=True)) as source:
        _retried(lambda: source.adopt(SourceCheckpoint(notes_of(project), name)))
        columns: Columns = source.encoder.layout.columns
        for clause in source.change.breaks:
            tell(f"Accepted: {clause}.")
        for column, (_, new) in source.change.retyped.items():
            if columns[column] != new:
                tell(
                    f"In the log, {column!r} is {columns[column]}, which reads the old events too."
                )


def reconcile(
    project: ProjectContext, name: str, *, skips_wal: bool = False
) -> tuple[int, GaplessError | None]:
    """Reads the whole table again. Returns the new events' count, and any trouble that it logged.

    If `gapless run` holds the source, that does the work, and this waits for it.
    """
    notes = notes_of(project)
    if skips_wal and not project.settings.sources[name].capture:
        raise InvalidInput(f"The source {name} does not capture the WAL. Leave out --skip-wal.")

    def request() -> None:
        checkpoint = SourceCheckpoint(notes, name)
        if skips_wal:
            checkpoint.change(wal=None, load=Load())
        elif checkpoint.progress.loads:  # else the first load is still to finish
            checkpoint.change(load=Load())

    before = SourceCheckpoint(notes, name).progress.events
    _retried(request)
    worker = workers(project, [name], once=True)[name]
    worker.run()
    events = max(SourceCheckpoint(notes, name).progress.events - before, 0)
    is_anothers = isinstance(worker, Capturing) and not journal.last_error(notes, jobs.source(name))
    is_done = SourceCheckpoint(notes, name).progress.is_level
    return events, None if is_anothers and is_done else worker.trouble


def _retried(change: Callable[[], None]) -> None:
    while True:
        with suppress(Superseded):
            return change()
