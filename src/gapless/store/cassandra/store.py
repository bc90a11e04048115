"""Logs and their events in a Cassandra keyspace."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from gapless.core.events import Append, Head, Receipt, StoredEvent
from gapless.core.forks import PerProcess
from gapless.core.settings import LogSettings, check_name
from gapless.errors import Unavailable
from gapless.store import admission, dropped, identity
from gapless.store.cassandra import address, erasing, migrating, restore
from gapless.store.cassandra.notes import CassandraNotes
from gapless.store.cassandra.purging import purge
from gapless.store.cassandra.session import CassandraSession
from gapless.store.cassandra.tables import Tables
from gapless.store.cassandra.writer import Writer
from gapless.store.store import ERASED_FORMAT, Branches, Erase, LogInfo, Store

_LOGS = "{keyspace}.gapless_logs"
_SELECT = f"SELECT {', '.join(LogInfo.__struct_fields__)} FROM {_LOGS} WHERE shelf = 0"


class CassandraStore(Store):
    def __init__(self, url: str) -> None:
        self._session = CassandraSession(address.parse(url))
        try:
            migrating.migrate(self._session)
        except BaseException:
            self.close()
            raise
        self.notes = CassandraNotes(self._session)
        self._queues = PerProcess(dict[tuple[str, int], threading.Lock])

    def close(self) -> None:
        self._session.close()

    def logs(self) -> list[LogInfo]:
        # Once every log is dropped, `last_id` is left as a row without a name.
        return [LogInfo(*row) for row in self._session.rows(_SELECT) if row[1]]

    def find_log(self, name: str) -> LogInfo | None:
        rows = self._session.rows(f"{_SELECT} AND name = ?", name)
        return LogInfo(*rows[0]) if rows else None

    def create_log(self, name: str, settings: LogSettings) -> LogInfo:
        while not (log := self.find_log(check_name("log", name))):
            identity.of_store(self.notes)
            rows = self._session.rows(f"SELECT last_id FROM {_LOGS} WHERE shelf = 0 LIMIT 1")
            last = rows[0][0] if rows else None
            id = (last or 0) + 1
            self._session.rows(
                f"UPDATE {_LOGS} SET last_id = ?, id = ?, partitions = ?, max_event_bytes = ?, "
                "epoch = 1 WHERE shelf = 0 AND name = ? IF last_id = ? AND id = NULL",
                *(id, id, settings.partitions, settings.max_event_bytes, name, last),
            )
        if log.max_event_bytes == settings.max_event_bytes:
            return log
        self._change(name, "max_event_bytes = ?", settings.max_event_bytes)
        return self.log(name)

    def drop_log(self, name: str) -> None:
        if log := self.find_log(name):
            dropped.record(self.notes, dropped.DroppedLog(log.id, name, log.partitions, False))
            delete = f"DELETE FROM {_LOGS} WHERE shelf = 0 AND name = ? IF id = ?"
            self._session.rows(delete, name, log.id)
        for each in dropped.by_id(self.notes).values():
            if not (each.is_purged or any(each.id == log.id for log in self.logs())):
                gone = LogInfo(each.id, each.name, each.partitions, 0, 0, None)
                purge(Tables(self._session, gone), each.id)
                dropped.record(self.notes, replace(each, is_purged=True))

    def fence(self, name: str, reason: str) -> None:
        self._change(name, "fence = ?", reason)

    def reopen(self, name: str, epoch: int) -> None:
        self._change(name, "fence = NULL, epoch = ?", epoch)

    def append(self, name: str, appends: Sequence[Append]) -> list[Receipt]:
        """The appends of one partition are stored together, or none of them."""
        log = self.log(name)
        for append in appends:
            for event in append.events:
                admission.check(append.stream, event, log.max_event_bytes)
        writer = Writer(Tables(self._session, log), appends, lambda: self._fence(log))
        locks = self._queues.get()
        with ExitStack() as queues:  # only saves this process's threads from racing each other
            for partition in writer.partitions:
                queues.enter_context(locks.setdefault((name, partition), threading.Lock()))
            return writer.write()

    def restore_events(self, name: str, epoch: int, branches: Branches) -> list[StoredEvent]:
        moved = restore.restore_events(self._tables(name), branches)
        self.reopen(name, epoch)
        return moved

    def erase(self, name: str, ids: Sequence[str], erase: Erase) -> None:
        migrating.raise_version(self._session, ERASED_FORMAT)
        erasing.erase_events(self._tables(name), ids, erase)

    def heads(self, name: str) -> dict[int, Head]:
        tables = self._tables(name)
        seen = tables.heads.read(list(range(tables.partitions)))
        return {partition: row.commit.head for partition, row in seen.items()}

    def find(self, name: str, ids: Sequence[str]) -> dict[str, StoredEvent]:
        return self._tables(name).find(ids)

    def read_stream(
        self, name: str, stream: str, after: int = 0, limit: int | None = None
    ) -> list[StoredEvent]:
        return self._tables(name).read_stream(stream, max(after, 0), limit)

    def page(self, name: str, partition: int, after: int, until: int) -> list[StoredEvent]:
        return list(self._tables(name).page(partition, after, until))

    def last_position_within(
        self, name: str, partition: int, after: int, events: int, size: int
    ) -> int:
        tables, reached, until = self._tables(name), after, after + events
        for chunk in tables.within(partition, after, until):
            if chunk.first > after and chunk.size < size:
                size -= chunk.size
            else:
                for event in next(tables.chunks.events(partition, [chunk])):
                    if event.position > after and (size := size - len(event.payload)) <= 0:
                        return min(event.position, until)
            reached = min(chunk.last, until)
        return reached

    def end_of_append(self, name: str, partition: int, position: int) -> Head | None:
        tables = self._tables(name)
        position, end = max(position, 1), tables.end(partition)
        while position <= end:
            for event in tables.chunks.around(partition, [position]):
                if event.position >= position and event.ends_append:
                    return Head(event.position, event.checksum)
            position = event.position + 1
        return None

    def checksums(self, name: str, partition: int, after: int, until: int) -> dict[int, int]:
        events = self._tables(name).page(partition, after, until)
        return {event.position: event.checksum for event in events}

    def stored_at(self, name: str, partition: int, position: int) -> float | None:
        chunks = self._tables(name).within(partition, position - 1, position)
        return next((chunk.stored_at / 1e6 for chunk in chunks), None)

    def _change(self, name: str, assignments: str, value: object) -> None:
        update = f"UPDATE {_LOGS} SET {assignments} WHERE shelf = 0 AND name = ? IF EXISTS"
        self._session.rows(update, value, name)

    def _tables(self, name: str) -> Tables:
        """The log's tables, never cached: after a restore, another log may have its id."""
        return Tables(self._session, self.log(name))

    def _fence(self, known: LogInfo) -> str | None:
        log = self.log(known.name)
        if (log.id, log.partitions) != (known.id, known.partitions):
            raise Unavailable("The store was restored meanwhile. Repeat the append.")
        return log.fence
