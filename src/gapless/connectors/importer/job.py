"""Runs one import from start to end. It writes nothing until every row has been checked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import TypeAlias

from gapless.connectors.importer import spool
from gapless.connectors.importer.drafts import Draft, Roles
from gapless.connectors.importer.identity import Deduplicator, Find
from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.passes import first_pass, make_plan, second_pass
from gapless.connectors.importer.readers import opened
from gapless.connectors.importer.rows import BadRow
from gapless.core.events import Append, NewEvent
from gapless.errors import InvalidInput, Superseded
from gapless.schema import log_schema
from gapless.schema.types import Columns
from gapless.store import admission
from gapless.tables.context import ProjectContext

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""A callback that takes a stage's name, its rows done, and its total if that is known."""
Keep: TypeAlias = Callable[[Iterable[Draft]], int]

_APPEND_EVENTS = 1000


@dataclass(frozen=True)
class ImportReport:
    columns: Columns
    """The log's schema after the import."""
    previous: Columns | None
    """Its schema before."""
    rows: int = 0
    added: int = 0
    """How many events are new, or would be in a dry run."""
    known: int = 0
    """Rows that were stored already."""
    changed: int = 0
    """Rows that are stored with other content, and were skipped on request."""
    repeated: int = 0
    """Rows with the id and the content of an earlier row."""
    notes: tuple[str, ...] = ()


Check: TypeAlias = Callable[[Columns | None, Find | None, Keep], ImportReport]
"""A function that takes the saved schema and an event lookup, and spools every new draft."""


def import_file(
    project: ProjectContext,
    path: Path,
    options: ImportOptions,
    progress: Progress = lambda *_: None,
) -> ImportReport:
    """Appends the file's new rows to the log, in order.

    A crash leaves the schema and some first rows stored; the same call then stores the rest.
    """

    def check(saved: Columns | None, find: Find | None, keep: Keep) -> ImportReport:
        with opened(path, path.name, options) as reader:
            root, count = first_pass(reader, options, lambda done: progress("Reading", done, None))
            if not count:
                Roles.find(root, options)
                return ImportReport(saved or {}, saved, notes=reader.notes)
            plan = make_plan(root, reader.delimiter, options, saved, is_empty=find is None)
            dedup = Deduplicator(options, find)
            drafts = second_pass(
                reader, count, plan, lambda n: progress("Checking", n, count), spelled=bool(find)
            )
            added = keep(dedup.new(drafts))
        columns, notes = plan.row_type.fields, (*reader.notes, *plan.notes)
        return ImportReport(columns, saved, count, added, notes=notes, **dedup.skipped)

    return run(project, options, check, progress)


def run(
    project: ProjectContext, options: ImportOptions, check: Check, progress: Progress
) -> ImportReport:
    log, store = options.log, project.store
    has_events = store.find_log(log) and any(head.position for head in store.heads(log).values())
    project.state_directory.mkdir(exist_ok=True)
    with TemporaryFile(dir=project.state_directory) as waiting:

        def keep(drafts: Iterable[Draft]) -> int:
            max_event_bytes = project.settings.log(log).max_event_bytes
            return spool.write(waiting, _admitted(drafts, max_event_bytes))

        find = partial(store.find, log) if has_events else None
        report = check(log_schema.load(project.root, log), find, keep)
        if options.dry_run or not report.rows:
            return report
        _save_schema(project.root, log, report)
        store.create_log(log, project.settings.log(log))
        done = added = 0
        for batch in spool.read(waiting):
            some = appends((draft.stream, draft.event()) for draft in batch)
            added += sum([receipt.added for receipt in store.append(log, some)])
            done += sum([len(append.events) for append in some])
            progress("Storing", done, report.added)
    # Fewer are new than expected if the same import runs elsewhere too.
    return replace(report, added=added, known=report.known + report.added - added)


def _admitted(drafts: Iterable[Draft], max_event_bytes: int) -> Iterator[list[Draft]]:
    for piece in spool.pieces(drafts):
        streams, events = [draft.stream for draft in piece], list(map(Draft.event, piece))
        if not admission.surely_admits(streams, events, max_event_bytes):
            for draft, event in zip(piece, events, strict=True):
                try:
                    admission.check(draft.stream, event, max_event_bytes)
                except InvalidInput as error:
                    raise BadRow(draft.line, None, str(error)) from None
        yield piece


def _save_schema(root: Path, log: str, report: ImportReport) -> None:
    current = log_schema.load(root, log)
    if current not in (report.previous, report.columns):
        raise Superseded(f"The schema of {log} changed during the import. Run it again.")
    if current != report.columns:  # an untouched file keeps its owner's comments
        log_schema.save(root, log, report.columns)


def appends(events: Iterable[tuple[str, NewEvent]]) -> list[Append]:
    """Groups consecutive events of one stream into appends of bounded size."""
    grouped = []
    last, some = None, list[NewEvent]()
    for stream, event in events:
        if stream == last and len(some) < _APPEND_EVENTS:
            some.append(event)
        else:
            last, some = stream, [event]
            grouped.append(Append(stream, some))
    return grouped
