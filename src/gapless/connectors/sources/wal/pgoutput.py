"""Decodes version 1 of `pgoutput`, PostgreSQL's protocol for logical replication.

The server sends a transaction only after its commit, whole, and in commit order.
"""

from struct import Struct as Packed
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

UNCHANGED: Any = object()
"""Stands for a TOASTed value that an update did not touch, and which the server leaves out."""
Values: TypeAlias = list[Any]
"""For each column, its text, None or `UNCHANGED`."""

_BEGIN, _COMMIT, _RELATION, _INSERT, _UPDATE, _DELETE, _TRUNCATE = b"BCRIUDT"
_NEW, _TEXT, _NULL = b"Ntn"
_MICROS_1970_TO_2000 = 946_684_800_000_000
_begin = Packed("!QqI").unpack_from
_lsn = Packed("!Q").unpack_from
_int = Packed("!I").unpack_from


class Relation(Struct, frozen=True):
    """A table's columns as they were when a change was made."""

    oid: int
    names: tuple[str, ...]
    types: tuple[int, ...]
    partition: int | None = None
    """A partition's first change in a stream names it."""


class Transaction(Struct, frozen=True, gc=False):
    lsn: int
    """Where its commit record starts."""
    time: int
    xid: int


class Change(Struct, frozen=True, gc=False):
    """An insert has no `old`, a delete no `new`, and a TRUNCATE neither.

    `old` has the replica identity's columns. An update has it only if one of them has changed, or
    if the identity is the whole row.
    """

    relation: Relation
    transaction: Transaction
    lsn: int
    old: Values | None
    new: Values | None


class Decoder:
    """Gathers the changes of one connection's messages."""

    def __init__(self, lsn: int) -> None:
        self.lsn = lsn
        """Every transaction that committed before this has been decoded."""
        self.transaction: Transaction | None = None
        self.changes: list[Change] = []
        self._relations: dict[int, Relation] = {}
        self._described: int | None = None
        """The relation that was described since the last change. A partition follows its root."""

    def decode(self, lsn: int, message: bytes) -> None:
        kind, transaction = message[0], self.transaction
        if kind in (_INSERT, _UPDATE, _DELETE):
            assert transaction
            new: Values | None
            first, at = _values(message, 6)
            if message[5] == _NEW:
                old, new = None, first
            else:
                old, new = first, _values(message, at + 1)[0] if kind == _UPDATE else None
            relation = self._relations[_int(message, 1)[0]]
            if self._described and self._described != relation.oid:
                relation = replace(relation, partition=self._described)
                self._relations[relation.oid] = relation
            self._described = None
            self.changes.append(Change(relation, transaction, lsn, old, new))
        elif kind == _BEGIN:
            commit, time, xid = _begin(message, 1)
            self.transaction = Transaction(commit, time + _MICROS_1970_TO_2000, xid)
            self.lsn = max(self.lsn, commit)
        elif kind == _COMMIT:
            self.transaction, self.lsn = None, max(self.lsn, _lsn(message, 10)[0])
        elif kind == _RELATION:
            relation = _relation(message)
            self._relations[relation.oid], self._described = relation, relation.oid
        elif kind == _TRUNCATE:
            assert transaction
            self._described = None
            for at in range(6, len(message), 4):
                relation = self._relations[_int(message, at)[0]]
                self.changes.append(Change(relation, transaction, lsn, None, None))


def lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def _values(message: bytes, at: int) -> tuple[Values, int]:
    values: Values = []
    count, at = message[at] << 8 | message[at + 1], at + 2
    for _ in range(count):
        if (kind := message[at]) == _TEXT:
            start = at + 5
            at = start + _int(message, at + 1)[0]
            values.append(message[start:at].decode())
        else:
            at += 1
            values.append(None if kind == _NULL else UNCHANGED)
    return values, at


def _relation(message: bytes) -> Relation:
    rest = message[5:].split(b"\0", 2)[2]  # after the schema's and the table's names
    names, types, at = [], [], 3
    for _ in range(int.from_bytes(rest[1:3])):
        end = rest.index(b"\0", at + 1)
        names.append(rest[at + 1 : end].decode())
        types.append(_int(rest, end + 1)[0])
        at = end + 9
    return Relation(_int(message, 1)[0], tuple(names), tuple(types))
