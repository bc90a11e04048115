"""`gapless.erase`: selects, records, carries out and checks an erasure."""

import sys
from collections.abc import Iterable, Iterator
from uuid import UUID

from gapless.core import erased
from gapless.errors import counted
from gapless.ops.erasure import tables
from gapless.ops.erasure.reach import out_of_reach
from gapless.ops.erasure.report import ErasureReport, Place
from gapless.ops.erasure.selection import Selection, select
from gapless.store import erasures
from gapless.tables.context import ProjectContext


def erase(
    project: ProjectContext,
    log: str,
    *,
    stream: str | UUID | Iterable[str | UUID] = (),
    where: str | None = None,
    fields: str | Iterable[str] = (),
    dry_run: bool = False,
) -> ErasureReport:
    """Erase the events of these streams, or those that meet a SQL condition, from every copy.

    With `fields`, only those become null. With nothing selected, it finishes and checks the
    earlier erasures. If the report's `is_complete` is false, its places say what is left.
    """
    streams = [str(each) for each in ([stream] if isinstance(stream, str | UUID) else stream)]
    names = [fields] if isinstance(fields, str) else list(fields)
    selection = select(project, log, streams, where, names)
    return plan(project, selection) if dry_run else carry_out(project, selection)


def plan(project: ProjectContext, selection: Selection) -> ErasureReport:
    """What an erasure would touch. It changes nothing."""
    return _report(project, selection, list(_touched(project, selection)))


def carry_out(project: ProjectContext, selection: Selection) -> ErasureReport:
    from gapless.ops.erasure import finishing  # `from gapless import *` must not import Spark

    notes, log = project.store.notes, selection.log
    with finishing.turn(project) as go_on:
        if selection.digests:
            erasures.record(
                notes, log, selection.fields, selection.digests, copies=project.models.notes
            )
        places = finishing.finish(project, log, go_on) if finishing.has_any(project, log) else []
    return _report(project, selection, places)


def _touched(project: ProjectContext, selection: Selection) -> Iterator[Place]:
    from gapless.ops.erasure.survey import sinks

    log, last = selection.log, erasures.progress(project.store.notes, selection.log).partitions
    if selection.digests:
        events, streams = (
            counted(len(selection.digests), "event"),
            counted(len(selection.streams), "stream"),
        )
        yield Place("store", log, f"{events} in {streams} change, and their snapshots are dropped.")
        partitions = counted(len(selection.partitions), "partition")
        again = f"The relay publishes {partitions} again, and deletes the old records."
        yield Place("topic", project.settings.topic(log), again)
        yield Place("topics", "of failed records", "Those that hold the events are written anew.")
        for name in sinks(project, log):
            yield Place(
                "sink", name, "The events' rows are replaced. A Delta table loses its history."
            )
    for copy in tables.copies(
        project, log, last | dict.fromkeys(selection.partitions, sys.maxsize)
    ):
        if copy.action:
            yield Place(copy.kind, copy.generation.name, copy.action.value)


def _report(project: ProjectContext, selection: Selection, places: list[Place]) -> ErasureReport:
    log, fields = selection.log, erased.names(selection.fields)
    beyond = out_of_reach(project, log, bool(fields))
    return ErasureReport(log, len(selection.digests), fields, places, beyond, selection.warnings)
