"""Logs and their events in a SQL database."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, starmap
from operator import attrgetter
from pathlib import Path

from msgspec.structs import astuple, fields

from gapless.core.database.base import Database, Row
from gapless.core.database.migrating import migrate
from gapless.core.database.notes import SqlNotes
from gapless.core.events import Append, Head, Receipt, StoredEvent, partition_of
from gapless.core.settings import LogSettings, check_name
from gapless.errors import IdReused, Rejected, StoreRewound, Unavailable, VersionConflict
from gapless.store import admission, dropped, identity, single_append
from gapless.store.recent import RecentVersions, Versions
from gapless.store.sequencing import Sequencer, as_appends
from gapless.store.store import ERASED_FORMAT, Branches, Erase, LogInfo, Store

_FIELDS = StoredEvent.__struct_fields__
# Reads name their log. After a restore, the id that it had may have gone to another.
_LOG = "log = (SELECT id FROM _gapless_logs WHERE name = $1)"
_EVENTS = f"SELECT {', '.join(_FIELDS)} FROM _gapless_events WHERE {_LOG}"
_RANGE = "partition = $2 AND position > $3 AND position <= $4"
_RANGE_IN_ORDER = f"{_RANGE} ORDER BY position"
_COPY_TYPES = {int: "int8", str: "text", bytes: "bytea", bool: "bool"}
# Of `log`, `stored_at` and `partition`, and then of an event's other fields.
_TYPES = ("int4", "int8", "int4", *(_COPY_TYPES[field.type] for field in fields(StoredEvent)[1:]))
_position = attrgetter("position")
_BULK = 100
_APPENDS_AT_ONCE, _NAMES_AT_ONCE = 200, 1000
_LOGS = "SELECT id, name, partitions, max_event_bytes, epoch, fence FROM _gapless_logs"


class SqlStore(Store):
    def __init__(self, database: Database) -> None:
        self.database = database
        self._logs: dict[str, LogInfo] = {}
        self._recent = RecentVersions()
        migrate(database, "store", Path(__file__).with_name("migrations"), ERASED_FORMAT)
        self.notes = SqlNotes(database)

    def close(self) -> None:
        self.database.close()

    def logs(self) -> list[LogInfo]:
        return [LogInfo(*row) for row in self.database.rows(f"{_LOGS} ORDER BY name")]

    def find_log(self, name: str) -> LogInfo | None:
        rows = self.database.rows(f"{_LOGS} WHERE name = $1", name)
        return LogInfo(*rows[0]) if rows else None

    def create_log(self, name: str, settings: LogSettings) -> LogInfo:
        log, database = self.find_log(check_name("log", name)), self.database
        if log and log.max_event_bytes == settings.max_event_bytes:
            return log
        with database.transaction():
            database.lock_schema()
            if self.find_log(name):
                database.execute(
                    "UPDATE _gapless_logs SET max_event_bytes = $2 WHERE name = $1",
                    *(name, settings.max_event_bytes),
                )
                return self.log(name)
            id = max([0, *dropped.by_id(self.notes), *(log.id for log in self.logs())]) + 1
            row = (id, name, settings.partitions, settings.max_event_bytes, 1, None)
            database.insert("_gapless_logs", LogInfo.__struct_fields__, [row])
            heads = [(id, partition, 0, 0) for partition in range(settings.partitions)]
            database.insert("_gapless_heads", ("log", "partition", "position", "checksum"), heads)
            identity.of_store(self.notes)
        return self.log(name)

    def drop_log(self, name: str) -> None:
        with self.database.transaction():
            self.database.lock_schema()
            if log := self.find_log(name):
                self.lock_heads(log, range(log.partitions))
                for table, column in (("events", "log"), ("heads", "log"), ("logs", "id")):
                    self.database.execute(
                        f"DELETE FROM _gapless_{table} WHERE {column} = $1", log.id
                    )
                dropped.record(self.notes, dropped.DroppedLog(log.id, name, log.partitions, True))

    def append(self, name: str, appends: Sequence[Append]) -> list[Receipt]:
        count = sum([len(append.events) for append in appends])
        if count == len(appends) == 1 and self.database.has_durable_writing_ctes:
            if receipt := single_append.append(self.database, self._known(name), appends[0]):
                return [receipt]
        elif count >= _BULK:  # most likely all new, and the index refuses the rest
            with suppress(Rejected, VersionConflict), self.database.transaction():
                return self.write(self.log(name), appends, are_new=True)
        try:
            with self.database.transaction():
                self._logs[name] = self.log(name)
                return self.write(self._logs[name], appends)
        except Rejected:
            # Appends to two partitions share no lock, so only the index sees them race for an id.
            stored = self.find(name, [event.id for append in appends for event in append.events])
            for append in appends:
                for event in append.events:
                    if event.id in stored and stored[event.id].stream != append.stream:
                        raise IdReused(event.id) from None
            raise

    def write(
        self, log: LogInfo, appends: Sequence[Append], *, are_new: bool = False
    ) -> list[Receipt]:
        """Does the work of `append`, inside a transaction that the caller commits."""
        if log.fence:
            raise StoreRewound(log.fence)
        streams = [each.stream for each in appends]
        if not admission.are_names(streams):
            for stream in streams:
                admission.name("stream name", stream)
        heads = self.lock_heads(log, _partitions_of(streams, log.partitions))
        if streams and not heads:
            raise Unavailable(f"The log {log.name} was dropped meanwhile. Nothing was stored.")
        ids = [] if are_new else [admission.name("id", e.id) for a in appends for e in a.events]
        known, now = self.find(log.name, ids) if ids else {}, time.time_ns() // 1000
        versions = self._versions(log, heads, streams)
        by_stream = {partition: each.by_stream for partition, each in versions.items()}
        sequencer = Sequencer(log.name, heads, by_stream, known, now)
        receipts = []

        def sequenced() -> Iterator[list[StoredEvent]]:  # while the database stores earlier ones
            for start in range(0, len(appends), _APPENDS_AT_ONCE):
                some, before = appends[start : start + _APPENDS_AT_ONCE], len(sequencer.added)
                events = [event for append in some for event in append.events]
                names = [append.stream for append in some]
                is_admitted = admission.surely_admits(names, events, log.max_event_bytes)
                for append in some:
                    if not is_admitted:
                        for event in append.events:
                            admission.check(append.stream, event, log.max_event_bytes)
                    receipts.append(
                        sequencer.take(append, partition_of(append.stream, log.partitions))
                    )
                yield sequencer.added[before:]

        self.put(log, chain.from_iterable(sequenced()))
        self._recent.put_back(log.id, sequencer.heads, versions)
        return receipts

    def lock_heads(self, log: LogInfo, partitions: Sequence[int]) -> dict[int, Head]:
        """Locks and reads the heads, always in partition order, so that no writers deadlock."""
        rows = self.database.rows(
            "SELECT partition, position, checksum FROM _gapless_heads WHERE log = $1 "
            f"AND partition IN ({', '.join(map(str, partitions or [-1]))}) "
            f"ORDER BY partition {self.database.for_update}",
            log.id,
        )
        return {partition: Head(position, checksum) for partition, position, checksum in rows}

    def put(self, log: LogInfo, events: Iterable[StoredEvent]) -> None:
        """Write events that follow their partitions' heads, which the caller has locked."""
        prefix = (log.id, time.time_ns() // 1000)
        newest: dict[int, StoredEvent] = {}

        def rows() -> Iterator[tuple[object, ...]]:
            for event in events:
                newest[event.partition] = event
                yield prefix + astuple(event)

        self.database.insert("_gapless_events", ("log", "stored_at", *_FIELDS), rows(), _TYPES)
        for last in newest.values():
            self._move_head(log, last.partition, Head(last.position, last.checksum))

    def restore_events(self, name: str, epoch: int, branches: Branches) -> list[StoredEvent]:
        log = self.log(name)
        moved: list[StoredEvent] = []
        with self.database.transaction():
            heads = self.lock_heads(log, range(log.partitions))
            for partition, branch in branches.items():
                common = self.head_at(name, partition, branch[0].position - 1)
                moved += self.read(name, partition, common.position, heads[partition].position)
                self.truncate(log, partition, common)
                self.put(log, branch)
            self.reopen(name, epoch)
            receipts = self.write(self.log(name), as_appends(moved))
        streams = {receipt.stream for receipt in receipts if receipt.added}
        return [event for event in moved if event.stream in streams]

    def erase(self, name: str, ids: Sequence[str], erase: Erase) -> None:
        execute = self.database.execute
        execute(
            "UPDATE _gapless_formats SET version = $1 WHERE part = 'store' AND version < $1",
            ERASED_FORMAT,
        )
        update = (  # another erasure may have come between, and has then changed the metadata
            f"UPDATE _gapless_events SET payload = $3, metadata = $4 WHERE {_LOG} "
            "AND id = $2 AND metadata = $5"
        )
        while ids:
            pairs = [(old, erase(old)) for _, old in sorted(self.find(name, ids).items())]
            with self.database.transaction():
                ids = [
                    old.id
                    for old, new in pairs
                    if new != old
                    and not execute(update, name, old.id, new.payload, new.metadata, old.metadata)
                ]

    def truncate(self, log: LogInfo, partition: int, head: Head) -> None:
        """Delete a partition's events after a head."""
        self.database.execute(
            "DELETE FROM _gapless_events WHERE log = $1 AND partition = $2 AND position > $3",
            *(log.id, partition, head.position),
        )
        self._move_head(log, partition, head)

    def fence(self, name: str, reason: str) -> None:
        self.database.execute("UPDATE _gapless_logs SET fence = $2 WHERE name = $1", name, reason)

    def reopen(self, name: str, epoch: int) -> None:
        self.database.execute(
            "UPDATE _gapless_logs SET fence = NULL, epoch = $2 WHERE name = $1", name, epoch
        )

    def _move_head(self, log: LogInfo, partition: int, head: Head) -> None:
        self.database.execute(
            "UPDATE _gapless_heads SET position = $3, checksum = $4 "
            "WHERE log = $1 AND partition = $2",
            *(log.id, partition, head.position, head.checksum),
        )

    def heads(self, name: str) -> dict[int, Head]:
        rows = self.database.rows(
            f"SELECT partition, position, checksum FROM _gapless_heads WHERE {_LOG} "
            "ORDER BY partition",
            name,
        )
        if not rows:
            self.log(name)  # raises if there is no such log
        return {partition: Head(position, checksum) for partition, position, checksum in rows}

    def heads_together(self, names: Sequence[str]) -> dict[str, dict[int, Head]]:
        with self.database.snapshot():
            return super().heads_together(names)

    def find(self, name: str, ids: Sequence[str]) -> dict[str, StoredEvent]:
        where = f"id IN {self.database.each('$2')}"
        return {event.id: event for event in self._events(name, where, list(ids))}

    def read_stream(
        self, name: str, stream: str, after: int = 0, limit: int | None = None
    ) -> list[StoredEvent]:
        where = "stream = $2 AND version > $3 ORDER BY version"
        where += "" if limit is None else f" LIMIT {limit:d}"
        return self._events(name, where, stream, after)

    def streams(self, name: str, prefix: str = "") -> Iterator[str]:
        last, is_after = prefix and admission.name("stream name", prefix), ">="
        while True:
            where = f"version = 1 AND stream {is_after} $2 ORDER BY stream LIMIT {_NAMES_AT_ONCE}"
            found = [
                s for (s,) in self._select(name, "stream", where, last) if s.startswith(prefix)
            ]
            yield from found
            if len(found) < _NAMES_AT_ONCE:
                return
            last, is_after = found[-1], ">"

    def page(self, name: str, partition: int, after: int, until: int) -> list[StoredEvent]:
        # With ORDER BY, PostgreSQL may sort the whole page before it sends the first row.
        return sorted(self._events(name, _RANGE, partition, after, until), key=_position)

    def last_position_within(
        self, name: str, partition: int, after: int, events: int, size: int
    ) -> int:
        span = (partition, after, after + events)
        totals = "max(position), coalesce(sum(length(payload)), 0)"
        [(last, total)] = self._select(name, totals, _RANGE, *span)
        if total < size:
            return int(last or after)
        sizes = self._select(name, "position, length(payload)", _RANGE_IN_ORDER, *span)
        for position, length in sizes:
            size -= length
            if size <= 0:
                return int(position)
        return int(sizes[-1][0]) if sizes else after

    def end_of_append(self, name: str, partition: int, position: int) -> Head | None:
        where = "partition = $2 AND position >= $3 AND ends_append ORDER BY position LIMIT 1"
        rows = self._select(name, "position, checksum", where, partition, position)
        return Head(*rows[0]) if rows else None

    def checksums(self, name: str, partition: int, after: int, until: int) -> dict[int, int]:
        return dict(self._select(name, "position, checksum", _RANGE, partition, after, until))

    def stored_at(self, name: str, partition: int, position: int) -> float | None:
        rows = self._select(name, "stored_at", _RANGE, partition, position - 1, position)
        return rows[0][0] / 1e6 if rows else None

    def _known(self, name: str) -> LogInfo:
        """The cached log. After a restore, only its name is sure to be still right."""
        if name not in self._logs:
            self._logs[name] = self.log(name)
        return self._logs[name]

    def _select(self, name: str, columns: str, where: str, *parameters: object) -> list[Row]:
        select = f"SELECT {columns} FROM _gapless_events WHERE {_LOG} AND {where}"
        return self.database.rows(select, self._known(name).name, *parameters)

    def _events(self, name: str, where: str, *parameters: object) -> list[StoredEvent]:
        log = self._known(name).name
        rows = self.database.many_rows(f"{_EVENTS} AND {where}", log, *parameters)
        if self.database.has_booleans:
            return list(starmap(StoredEvent, rows))
        return [StoredEvent.from_row(row) for row in rows]

    def _versions(
        self, log: LogInfo, heads: dict[int, Head], streams: list[str]
    ) -> dict[int, Versions]:
        """By partition, versions that include those of all these streams."""
        known = {p: self._recent.borrow(log.id, p, head) for p, head in heads.items()}
        if all(each.is_complete for each in known.values()):
            return known
        homes = {stream: known[partition_of(stream, log.partitions)] for stream in streams}
        if missing := [stream for stream, home in homes.items() if stream not in home.by_stream]:
            rows = self.database.rows(
                "SELECT value, (SELECT max(version) FROM _gapless_events WHERE "
                f"stream = streams.value AND log = $1) FROM {self.database.each('$2')} streams",
                *(log.id, missing),
            )
            for stream, version in rows:
                homes[stream].by_stream[stream] = version or 0
        return known


def _partitions_of(streams: Iterable[str], partitions: int) -> list[int]:
    found = set()
    for stream in streams:
        found.add(partition_of(stream, partitions))
        if len(found) == partitions:
            break
    return sorted(found)
