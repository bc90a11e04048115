"""Compares what Gapless holds with the writers' own record. It uses none of Gapless's checks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec
import psycopg

from gapless.ops.drills.kit.topics import Message
from tests.soak.record import Payment

COLUMNS = {
    "lines": "id, stream, version, cents",
    "balances": "stream, payments, balance, latest",
    "pairs": "stream, other, cents",
    "rivals": "stream, others, most",
}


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
    last = {stream: cents[-1] for stream, cents in streams.items()}
    alike = {a: {b: y for b, y in last.items() if x % 50 == y % 50} for a, x in last.items()}
    expected = {
        "balances": ((s, len(cents), sum(cents), cents[-1]) for s, cents in streams.items()),
        "pairs": ((s, *other) for s, others in alike.items() for other in others.items()),
        "rivals": ((s, len(others), max(others.values())) for s, others in alike.items()),
    }
    return _difference(expected[table], rows)


def rows_of(table: str, url: str) -> list[tuple]:
    return _rows(url, f"SELECT {COLUMNS[table]} FROM {table}")


def heads(url: str) -> dict[int, int]:
    return dict(_rows(url, "SELECT partition, position FROM _gapless_heads"))


def applied(url: str) -> int:
    """How many events the slowest of a project's tables has taken in."""
    sql = """SELECT least((SELECT count(*) FROM lines), coalesce(sum(payments), 0), (
        SELECT coalesce(sum(position), 0) FROM _gapless_cursors JOIN _gapless_generations
        ON generation = id WHERE name = 'rivals' AND role = 'live')) FROM balances"""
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
