"""Drops a log with its topic.

1. Fence the log, and wait for its relays to stop.
2. Detach the tables that have read it, and forget the progress of the sources that fill it.
3. Delete its topic.
4. Delete its notes, and give the name a new identity.
5. Delete the log.

Until the last step the log is there and fenced, so no namesake can begin on what is left, and
running the command again repeats every step.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from secrets import token_hex

from gapless.core import jobs
from gapless.core.lease import LEASE_SECONDS, holders
from gapless.errors import InvalidInput, Superseded, Unavailable, counted
from gapless.kafka.topic import Topic
from gapless.ops.audit import verdicts
from gapless.ops.lifecycle import sources, topics
from gapless.ops.lifecycle.removal import Removal
from gapless.schema import catalog, log_schema
from gapless.store import LogInfo, Store, dropped, identity, readers
from gapless.store.relay.progress import ProgressStore
from gapless.tables.context import ProjectContext
from gapless.tables.models import retiring, rewinds
from gapless.tables.models.models import Generation
from gapless.tables.projections import definitions

_RELAY_SECONDS = 3 * LEASE_SECONDS


def plan(project: ProjectContext, name: str) -> Removal:
    store = project.store
    unpurged = (each.name for each in dropped.by_id(store.notes).values() if not each.is_purged)
    if not store.find_log(name) and name in unpurged:
        return Removal([f"what is left of the log {name}"], [], partial(store.drop_log, name))
    log = store.log(name)
    _require_stopped(project, name)
    events = sum(head.position for head in store.heads(name).values())
    own, others = topics.of_log(project, name)
    removes = [f"the log {name}, with {counted(events, 'event')}"]
    removes += [f"the topic {topic}" for topic in own]
    strays = sum(each.count for each in ProgressStore(store, name).load().strays.values())
    removes += [f"{counted(strays, 'record')} that others wrote there"] * bool(own and strays)
    return Removal(removes, [*others, *_effects(project, name)], partial(_drop, project, log))


def _effects(project: ProjectContext, log: str) -> Iterator[str]:
    root, settings = project.root, project.settings
    for live in _tables(project, log):
        yield (
            f"The table {live.name} reads it. It keeps its rows, loses its snapshot and this log's "
            "quarantined events, and stops until it is rebuilt or dropped."
        )
    for name in (name for name, each in settings.sinks.items() if each.log == log):
        yield f"The sink {name} reads it. Its table stays, and takes no other history."
    for reader in readers.of(project.store, log):
        if reader.startswith("consumer "):
            yield f"The {reader} reads it, and needs a new group id for a new log."
    for name in (name for name in settings.sources if sources.log_of(project, name) == log):
        yield f"The source {name} will fill it again, unless you run `gapless drop source {name}`."
    for name in (name for name, each in settings.topics.items() if each.ingest_into == log):
        yield f"The topic {name} will be ingested into it again, as far as Kafka still has it."
    if (schema := log_schema.path(root, log)).exists():
        yield f"{schema.relative_to(root)} stays. Delete it if a new log is to have other columns."
    elif log in catalog.logs(root):
        yield "events.py declares it, so a program that opens it will make it again."


def _tables(project: ProjectContext, log: str) -> list[Generation]:
    if log in project.settings.topics:  # tables read the foreign topic under that name
        return []
    defined = definitions.load(project.root, project.settings).names
    own = rewinds.tables_of(project.store, log, project.models, defined)
    return [live for live in own if log in live.logs]


def _sources(project: ProjectContext, log: str) -> list[str]:
    notes = project.store.notes
    declared = {name for name in project.settings.sources if sources.log_of(project, name) == log}
    return sorted(
        declared | {n for n in notes.all("sources") if sources.last_log_of(notes, n) == log}
    )


def _ingested(project: ProjectContext, log: str) -> list[str]:
    keys = (key.rpartition(" ") for key in project.store.notes.all("ingest"))
    declared = {name for name, each in project.settings.topics.items() if each.ingest_into == log}
    return sorted(declared | {topic for topic, _, into in keys if into == log})


def _require_stopped(project: ProjectContext, log: str) -> None:
    for name in _sources(project, log):
        sources.require_stopped(project, name)
    for name in _ingested(project, log):
        if holders(project.store.notes, jobs.ingest(name)):
            raise InvalidInput(f"The topic {name} is being ingested. Stop its `gapless run` first.")


def _drop(project: ProjectContext, log: LogInfo) -> None:
    store, name = project.store, log.name
    if store.log(name).id != log.id:
        raise Superseded(f"The log {name} was made again meanwhile. Run the command again.")
    _require_stopped(project, name)
    store.fence(name, f"The log {name} is being dropped. `gapless drop log {name}` finishes that.")
    _await_relays(store, name)
    for live in _tables(project, name):
        retiring.detach(project.models, live.name, name)
    for source in _sources(project, name):
        sources.forget(project, source)
    for topic in _ingested(project, name):
        sources.forget_reports(store.notes, topic)
        store.notes.drop("ingest", f"{topic} {name}")
    # A relay may have made a topic since the plan. One that it named may be another log's by now.
    for topic in topics.of_log(project, name)[0]:
        with closing(Topic(project.kafka, topic)) as handle:
            handle.delete()
    _forget_notes(project, name)
    store.drop_log(name)


def _await_relays(store: Store, log: str) -> None:
    """A relay gives up its lease when it meets the fence. Until then it could make the topic."""
    deadline = time.monotonic() + _RELAY_SECONDS
    while running := holders(store.notes, jobs.relay(log)):
        if time.monotonic() > deadline:
            host, process, _ = running[0].rsplit(" ", 2)
            raise Unavailable(
                f"The relay of {log}, process {process} on {host}, has not stopped. Stop it, and "
                "run this again."
            )
        time.sleep(0.05)


def _forget_notes(project: ProjectContext, log: str) -> None:
    notes = project.store.notes
    verdicts.forget(project, "log", log)
    for each in (notes, project.models.notes):
        each.drop("erased", log)
        each.drop_kind(f"erasures {log}")
    for kind in (f"lost {log}", f"snapshots {log}", f"lease relay {log}"):
        notes.drop_kind(kind)
    notes.drop_kinds(f"snapshot {log} ")
    for reader in readers.of(project.store, log):
        notes.drop("readers", f"{log} {reader}")
    for kind in ("heals", "reports"):
        notes.drop(kind, jobs.relay(log))
    notes.drop("relayed", log)
    # Derived from the store's, it would be the old one, and old cursors would pass for its own.
    identity.save(notes, log, identity.Identity(token_hex(8)))
