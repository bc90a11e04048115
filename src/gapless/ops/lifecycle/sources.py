"""Drops a source: its replication slot, its progress, and last its section of gapless.toml."""

import json
import logging
from contextlib import closing

from gapless.connectors.sources import progress
from gapless.connectors.sources.progress import SourceCheckpoint, notes_of
from gapless.connectors.sources.wal.capture import open_slot
from gapless.connectors.sources.wal.slot import address, by_database
from gapless.core import jobs
from gapless.core.lease import holders
from gapless.core.notes import Notes
from gapless.core.settings import FILE_NAME, editing
from gapless.errors import Denied, InvalidInput, did_you_mean
from gapless.ops.audit import verdicts
from gapless.ops.lifecycle.removal import Removal
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions

_log = logging.getLogger(__name__)


def plan(project: ProjectContext, name: str) -> Removal:
    sources, notes = project.settings.sources, notes_of(project)
    if name not in (known := sorted({*sources, *notes.all("sources")})):
        raise InvalidInput(f"There is no source {name!r}. {did_you_mean(name, known)}")
    require_stopped(project, name)
    editing.with_section_renamed(project.root, "sources", name, None)  # it may be refused
    removes, affects, has_slot = [f"the progress of the source {name}"], [], False
    settings, was_captured = sources.get(name), SourceCheckpoint(notes, name).progress.wal
    if settings is None and was_captured:
        affects.append(
            f"{FILE_NAME} no longer names its database, so a replication slot there would stay. To "
            f"drop that too, put [sources.{name}] back first."
        )
    elif settings and (settings.capture or was_captured):
        if others := [n for n in by_database(sources).get(address(settings), ()) if n != name]:
            affects.append(f"The replication slot stays, for {', '.join(others)}.")
        else:
            has_slot = True
            with closing(open_slot(project, name)) as slot:
                removes.append(f"the slot and the publication {slot.name} in {slot.database}")
    removes += [f"[sources.{name}] in {FILE_NAME}"] * bool(settings)
    if log := log_of(project, name):
        affects.append(f"The log {log} stays. `gapless drop log {log}` removes it.")
        defined = definitions.load(project.root, project.settings).good.values()
        tables = [each.name for each in defined if log in each.logs]
        sinks = [f"the sink {n}" for n, each in project.settings.sinks.items() if each.log == log]
        if stalled := ", ".join([*sorted(tables), *sinks]):
            affects.append(f"No more changes of its table will reach {stalled}.")
    elif settings:
        affects.append(f"The topic {settings.topic} stays.")
    return Removal(removes, affects, lambda: _drop(project, name, has_slot=has_slot))


def log_of(project: ProjectContext, name: str) -> str | None:
    """The log that a source fills, or that it filled if it is no longer declared."""
    if settings := project.settings.sources.get(name):
        return None if settings.topic else settings.log or name
    return last_log_of(notes_of(project), name)


def last_log_of(notes: Notes, name: str) -> str | None:
    setup = SourceCheckpoint(notes, name).progress.setup
    return json.loads(setup)[2] if setup else None


def require_stopped(project: ProjectContext, name: str) -> None:
    """A running source would make again what was dropped, and may skip rows meanwhile."""
    notes, leases = notes_of(project), [jobs.source(name)]
    if (settings := project.settings.sources.get(name)) and settings.capture:
        leases.append(jobs.capture(address(settings)))
    elif SourceCheckpoint(notes, name).progress.wal:
        leases += [kind.removeprefix("lease ") for kind in notes.kinds("lease capture ")]
    if any(holders(notes, job) for job in leases):
        raise InvalidInput(f"The source {name} is running. Stop its `gapless run` first.")


def forget(project: ProjectContext, name: str) -> None:
    """Forgets a source's progress, so that it would read its whole table again."""
    notes = notes_of(project)
    verdicts.forget(project, "source", name)
    forget_reports(notes, name)
    for kind in (progress.RETAINED, "sources"):
        notes.drop(kind, name)


def forget_reports(notes: Notes, name: str) -> None:
    for kind in ("reports", "heals"):
        notes.drop(kind, jobs.source(name))


def _drop(project: ProjectContext, name: str, *, has_slot: bool) -> None:
    require_stopped(project, name)
    if has_slot:
        with closing(open_slot(project, name)) as slot:
            slot.drop()
            try:
                slot.database.execute(statement := f"DROP PUBLICATION IF EXISTS {slot.name}")
            except Denied:
                _log.warning("Another role owns the publication. Have it run: %s;", statement)
    forget(project, name)
    if (text := editing.with_section_renamed(project.root, "sources", name, None)) is not None:
        editing.save(project.root, text)
