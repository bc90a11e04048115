"""Records on their way to Kafka, in order, in a SQLite file that one producer owns."""

import fcntl
import itertools
import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path
from typing import Any, Self, TypeAlias
from weakref import WeakSet

import msgspec

from gapless.core.database import connect
from gapless.core.database.migrating import migrate
from gapless.errors import GaplessError, SpoolFull

Outgoing: TypeAlias = tuple[str, Any, Any, Any]
"""Topic, value, key and headers."""

_log = logging.getLogger(__name__)
_FORK = ".fork-"
_BATCH_RECORDS, _BATCH_BYTES = 5000, 4_000_000
_DATA = (bytes, str, type(None))
_DECODER = msgspec.msgpack.Decoder(tuple[str, Any, Any, list[tuple[str, Any]] | None])


def check_types(record: Outgoing) -> None:
    topic, value, key, headers = record
    for name in (topic, *(name for name, _ in headers or ())):
        if type(name) is not str:
            raise TypeError(f"A topic's or header's name must be str, not {type(name).__name__}.")
    for name, data in (("value", value), ("key", key), *(headers or ())):
        if not isinstance(data, _DATA):
            raise TypeError(
                f"{name} must be bytes, str or None, not {type(data).__name__}. "
                "Encode it first, for example with json.dumps."
            )


class SpoolInUse(GaplessError):
    pass


_locks: WeakSet[FileIO] = WeakSet()


def _drop_locks() -> None:
    """A child's copy of the descriptor would keep a spool locked after its producer has died."""
    for lock in list(_locks):
        lock.close()


os.register_at_fork(after_in_child=_drop_locks)


class Spool:
    """It is not thread-safe. What was added is on disk once `sync` has returned."""

    def __init__(self, path: Path, limit: float = math.inf) -> None:
        self.path, self.limit, self._original = path, limit, path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = path.with_name(f"{path.name}.lock").open("ab", buffering=0)
        _locks.add(self._lock)
        self._database = connect(f"sqlite:///{path}")
        self._unwritten: list[bytes] = []
        self._unwritten_bytes = 0
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            migrate(self._database, "spool", Path(__file__).with_name("migrations"))
            self.records, self.bytes = self._size("_gapless_spool WHERE error IS NULL")
        except BaseException as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise SpoolInUse(
                    f"Another producer uses the spool {path}. Give each a file of its own."
                ) from None
            raise

    @classmethod
    def beside(cls, original: Path, limit: float) -> Self:
        """Open the first free one of `NAME.fork-1`, `NAME.fork-2`, ..., for a forked process."""
        numbers = itertools.count(1)
        while True:
            with suppress(SpoolInUse):
                spool = cls(original.with_name(f"{original.name}{_FORK}{next(numbers)}"), limit)
                spool._original = original
                return spool

    def close(self) -> None:
        self._database.close()
        if not self._lock.closed:
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # a child that was forked in C still has it open
        self._lock.close()

    def adopt(self) -> bool:
        """Take over the spools of forked processes that have ended. True if they had records."""
        pattern, has_moved = re.escape(self._original.name + _FORK) + r"\d+", False
        for path in sorted(self.path.parent.glob(f"*{_FORK}*")):
            if re.fullmatch(pattern, path.name):
                try:
                    with closing(Spool(path)) as left:
                        while self._move_batch(left):
                            has_moved = True
                except SpoolInUse:
                    continue
                except (GaplessError, OSError) as error:
                    _log.warning("The records in %s stay there for now: %s", path, error)
        return has_moved

    def _move_batch(self, other: "Spool") -> bool:
        """A batch is on disk here before it is deleted there, so a crash can only repeat it."""
        if batch := other._batch("true"):
            self.sync()
            rows = [row[1:] for row in batch]
            with self._database.transaction():
                self._database.insert("_gapless_spool", ["record", "error"], rows)
            sizes = [len(record) for record, error in rows if error is None]
            self.records, self.bytes = self.records + len(sizes), self.bytes + sum(sizes)
            other._database.execute("DELETE FROM _gapless_spool WHERE turn <= $1", batch[-1][0])
        return bool(batch)

    def admit(self, record: Outgoing) -> None:
        """Add a new record, which must be of types that Kafka takes and must fit the limit."""
        check_types(record)
        if len(self._unwritten) >= _BATCH_RECORDS or self._unwritten_bytes >= _BATCH_BYTES:
            self.sync()
        self.add(record, self.limit)

    def add(self, record: Outgoing, limit: float = math.inf) -> None:
        encoded = msgspec.msgpack.encode(record)
        if self.bytes + len(encoded) > limit:
            raise SpoolFull(
                f"The spool {self.path} is at its limit of {limit:,} bytes. Send the record again "
                "once Kafka is back, or raise max_spool_bytes."
            )
        self._unwritten.append(encoded)
        self._unwritten_bytes += len(encoded)
        self.records, self.bytes = self.records + 1, self.bytes + len(encoded)

    def sync(self) -> None:
        if self._unwritten:
            with self._database.transaction():
                self._database.insert("_gapless_spool", ["record"], zip(self._unwritten))
            self._unwritten, self._unwritten_bytes = [], 0

    def unwritten(self) -> list[Outgoing]:
        return [_DECODER.decode(encoded) for encoded in self._unwritten]

    def oldest(self) -> dict[int, Outgoing]:
        """The oldest batch, by sequence number."""
        return {number: _DECODER.decode(data) for number, data, _ in self._batch("error IS NULL")}

    def _size(self, rows: str, *values: int) -> tuple[Any, ...]:
        query = f"SELECT count(*), coalesce(sum(length(record)), 0) FROM {rows}"
        return self._database.rows(query, *values)[0]

    def _batch(self, condition: str) -> Sequence[tuple[Any, ...]]:
        sizes = self._database.rows(
            f"SELECT turn, length(record) FROM _gapless_spool WHERE {condition} "
            f"ORDER BY turn LIMIT {_BATCH_RECORDS}"
        )
        last = total = 0
        for number, size in sizes:
            if total < _BATCH_BYTES:
                last, total = number, total + size
        those = f"_gapless_spool WHERE turn <= $1 AND {condition}"
        return self._database.rows(f"SELECT turn, record, error FROM {those} ORDER BY turn", last)

    def settle(self, last: int, refused: Mapping[int, str]) -> None:
        """Delete the delivered records up to a sequence number, and mark the refused ones."""
        those = "_gapless_spool WHERE turn <= $1 AND error IS NULL"
        with self._database.transaction():
            records, size = self._size(those, last)
            for number, error in refused.items():
                self._database.execute(
                    "UPDATE _gapless_spool SET error = $1 WHERE turn = $2", error, number
                )
            self._database.execute(f"DELETE FROM {those}", last)
        self.records, self.bytes = self.records - records, self.bytes - size

    def take_refused(self) -> Sequence[tuple[Outgoing, str]]:
        """The records that Kafka has refused, which are forgotten here."""
        those = "_gapless_spool WHERE error IS NOT NULL"
        rows = self._database.rows(f"SELECT record, error FROM {those} ORDER BY turn")
        if rows:
            self._database.execute(f"DELETE FROM {those}")
        return [(_DECODER.decode(encoded), error) for encoded, error in rows]
