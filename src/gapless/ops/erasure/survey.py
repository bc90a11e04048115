"""Reads each place that can hold a log's events, and counts the copies that an erasure has left."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property, partial

import pyarrow as pa

from gapless.client.logs import snapshots
from gapless.connectors.sinks import formats
from gapless.connectors.sinks.destination import open_destination
from gapless.connectors.sinks.sink import SinkProgress
from gapless.core import erased
from gapless.core.erased import FieldPaths, Mark
from gapless.core.events import StoredEvent
from gapless.errors import GaplessError
from gapless.kafka.failures import TopicMissing
from gapless.kafka.topic import Topic
from gapless.ops.audit import verdicts
from gapless.ops.audit.tables import audit_table
from gapless.ops.erasure import staged_rows, tables
from gapless.ops.erasure.failed_records import FailedRecords
from gapless.ops.erasure.report import Place
from gapless.projector.inputs.kinds import input_named
from gapless.schema.erased_fields import values_at
from gapless.store import erasures
from gapless.tables.context import ProjectContext
from gapless.tables.spark import frames, session


class Survey:
    """It covers all the log's erasures, and changes nothing."""

    def __init__(self, project: ProjectContext, log: str) -> None:
        self._project, self._log, store = project, log, project.store
        self.progress = erasures.progress(store.notes, log)
        recorded = erasures.pages(project.models.notes, log) | erasures.pages(store.notes, log)
        self._pages = [page for each in recorded.values() for page in each]
        self.events: dict[str, StoredEvent] = {}
        """The events that were to be erased, as the store has them now."""
        self._unerased = set()
        for page in self._pages:
            for event in page.stored(store, log):
                self.events[event.id] = event
                if not ((mark := erased.mark_of(event.metadata)) and mark.covers(page.fields)):
                    self._unerased.add(event.id)

    @cached_property
    def _marks(self) -> list[tuple[StoredEvent, Mark]]:
        return [(e, mark) for e in self.events.values() if (mark := erased.mark_of(e.metadata))]

    @property
    def recorded_at(self) -> float:
        return max((page.at for page in self._pages), default=0.0)

    def places(self, *, compare_tables: bool) -> list[Place]:
        """A table's cursors tell what it has read. Comparing it with its query proves that."""
        project, log = self._project, self._log
        examples = partial(verdicts.count_examples, project, time.time() - self.recorded_at)
        return [
            Place("store", log, left=len(self._unerased)),
            Place("stream snapshots", log, left=len(self.stream_snapshots())),
            _counted("topic", project.settings.topic(log), self._on_kafka),
            *FailedRecords(project, log, self.events).places(),
            *(
                self._table(c, compare_tables)
                for c in tables.copies(project, log, self.progress.partitions)
            ),
            *staged_rows.places(project.models.database, self.recorded_at),
            *(_counted("sink", name, partial(self._in_sink, name)) for name in sinks(project, log)),
            _counted("audit", "reports", examples),
        ]

    def stream_snapshots(self) -> list[tuple[str, str]]:
        """The kind and key of each note with a state that was folded from erased content."""
        firsts: dict[tuple[str, int], int] = {}
        for event, mark in self._marks:
            key = event.stream, mark.number
            firsts[key] = min(event.version, firsts.get(key, event.version))
        older = partial(snapshots.older, self._project.store, self._log)
        return sorted({note for (s, n), version in firsts.items() for note in older(s, version, n)})

    def _on_kafka(self) -> int:
        """It goes by id, so it also finds copies of another epoch or in another partition."""
        project, name = self._project, self._project.settings.topic(self._log)
        try:
            with Topic(project.kafka, name) as topic:
                spans = topic.extent().offsets
        except TopicMissing:
            return 0
        ids = pa.table({"id": pa.array(list(self.events), pa.string())})
        with session.translating():
            records = frames.from_kafka(project.spark(), project.kafka, name, spans)
            found = (
                frames.matching(records, ids)
                .select("id", "stream", "payload", "metadata")
                .toArrow()
            )
        pairs = ((self.events[each.pop("id")], each) for each in found.to_pylist())
        return sum(
            now.stream == record["stream"]
            and (now.payload, now.metadata) != (record["payload"], record["metadata"])
            for now, record in pairs
        )

    def _table(self, copy: tables.Copy, compare: bool) -> Place:
        name = copy.generation.name
        if copy.action:
            return Place(copy.kind, name, copy.action.value, 1)
        if not (compare and copy.definition and copy.kind == "table"):
            return Place(copy.kind, name, left=0)
        return _counted(copy.kind, name, partial(self._differences, copy))

    def _differences(self, copy: tables.Copy) -> int:
        assert copy.definition
        if not copy.definition.matches(copy.generation.fingerprint):
            return 0  # it has no query to compare with, and has read nothing that is erased
        found = audit_table(self._project, self._project.spark(), copy.definition)
        if cause := found.unverifiable or found.fault:
            raise GaplessError(cause)
        return found.unexpected

    def _in_sink(self, name: str) -> int:
        positions: dict[FieldPaths, list[tuple[int, int]]] = {}
        for event, mark in self._marks:
            positions.setdefault(mark.fields, []).append((event.partition, event.position))
        settings = self._project.settings.sinks[name]
        with closing(open_destination(self._project.root, settings)) as destination:
            saved = destination.load().progress
            cursors = formats.decode(saved, SinkProgress, destination).cursors if saved else {}
            for cursor in cursors.values():
                if cursor.diverged:  # positions do not find its rows
                    raise GaplessError(str(cursor.hold))
            found = sum(
                not fields or any(True for path in fields for _ in values_at(row, path))
                for fields, events in positions.items()
                for row in destination.read(events, {path[0] for path in fields})
            )
        # Between an erasure's two commits, it lacks what is left of the rows and has old files.
        return found or len(input_named(self._project, self._log).unapplied_erasures(cursors))


def sinks(project: ProjectContext, log: str) -> Iterator[str]:
    return (name for name, each in sorted(project.settings.sinks.items()) if each.log == log)


def _counted(kind: str, name: str, count: Callable[[], int]) -> Place:
    try:
        return Place(kind, name, left=count())
    except GaplessError as error:
        return Place(kind, name, str(error))
