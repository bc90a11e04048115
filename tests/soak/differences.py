"""Compares what Gapless holds with the writers' own record. It uses none of Gapless's checks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec
import psycopg

from gapless.ops.drills.kit.topics import Message
from tests.soak.record import Payment

COLUMNS = {"lines": "id, stream, version, cents", "balances": "stream, payments, balance, latest"}


def in_store(url: str, record: Sequence[Payment]) -> int:
    sql = "SELECT id, stream, version, payload, partition, position FROM _gapless_events"
    return _difference(
        map(msgspec.structs.astuple, record),
        ((*row[:3], msgspec.json.decode(row[3])["cents"], *row[4:]) for row in _rows(url, sql)),
    )


def in_topic(messages: Iterable[Message], record: Sequence[Payment]) -> int:
    """Kafka may hold an event more than once."""
    found = {(m.partition, dict(m.headers).get("ce_id"), m.value) for m in messages}
    expected = (
        (each.partition, each.id.encode(), msgspec.json.encode({"cents": each.cents}))
        for each in record
    )
    return _difference(expected, found)


def in_table(table: str, rows: Iterable[tuple], record: Sequence[Payment]) -> int:
    if table == "lines":
        return _difference(((p.id, p.stream, p.version, p.cents) for p in record), rows)
    streams = defaultdict(list)
    for payment in sorted(record, key=lambda payment: payment.version):
        streams[payment.stream].append(payment.cents)
    expected = ((stream, len(cents), sum(cents), cents[-1]) for stream, cents in streams.items())
    return _difference(expected, rows)


def rows_of(table: str, url: str) -> list[tuple]:
    return _rows(url, f"SELECT {COLUMNS[table]} FROM {table}")


def heads(url: str) -> dict[int, int]:
    return dict(_rows(url, "SELECT partition, position FROM _gapless_heads"))


def applied(url: str) -> int:
    """How many events the slower of a project's two tables has taken in."""
    sql = "SELECT least((SELECT count(*) FROM lines), coalesce(sum(payments), 0)) FROM balances"
    try:
        return int(_rows(url, sql)[0][0])
    except psycopg.errors.UndefinedTable:
        return 0


def _difference(expected: Iterable[object], found: Iterable[object]) -> int:
    """Rows missing, plus rows too many."""
    counts = Counter(expected)
    counts.subtract(found)
    return sum(map(abs, counts.values()))


def _rows(url: str, sql: str) -> list[tuple]:
    with psycopg.connect(url) as connection:
        return connection.execute(sql).fetchall()
