"""Reads a range of stored events as Arrow batches, checked as `Store.read` checks them.

A SQL database joins each column of a page into one value, which Arrow splits again. If the result
is not exactly the next events, `Store.read` reads that page, and names the damage if there is any.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple, fields
from xxhash import xxh64_intdigest

from gapless.core.erased import digest_of
from gapless.core.events import ERASED, HASH_SEED, StoredEvent, hash_at
from gapless.store.sql import SqlStore
from gapless.store.store import PAGE_BYTES, PAGE_EVENTS, Store, damaged

_TYPES = {int: pa.int64(), str: pa.string(), bytes: pa.binary(), bool: pa.bool_()}
SCHEMA = pa.schema([(field.name, _TYPES[field.type]) for field in fields(StoredEvent)])

_BATCH_EVENTS = 5000
_SEPARATOR = "\x1f"
_RANGE = (
    "_gapless_events WHERE log = (SELECT id FROM _gapless_logs WHERE name = $1) "
    "AND partition = $2 AND position > $3 AND position <= $4"
)
_SIZE = f"SELECT coalesce(sum(length(payload) + length(metadata)), 0) FROM {_RANGE}"
_TEXTS = {name: name for name in SCHEMA.names if name not in ("partition", "payload")}
_TEXTS |= {"ends_append": "CAST(ends_append AS integer)", "size": "length(payload)"}
_JOINED = {
    "postgres": (f"string_agg(({{}})::text, '{_SEPARATOR}')", "string_agg(payload, '')"),
    "sqlite": (
        f"CAST(group_concat({{}}, '{_SEPARATOR}') AS BLOB)",
        "CAST(group_concat(payload, '') AS BLOB)",
    ),
}
"""By dialect, the SQL that joins a column of `_TEXTS`, and that which joins the payloads."""
_DIGESTED = ("stream", "id", "type", "content_type", "metadata", "payload")


def read(
    store: Store, log: str, partition: int, after: int, until: int
) -> Iterator[pa.RecordBatch]:
    if not isinstance(store, SqlStore):
        yield from _batches(store.read(log, partition, after, until))
        return
    head = store.head_at(log, partition, after)
    if head.position != after:
        raise damaged(log, partition, after)
    checksum = head.checksum
    for page in _pages(store, log, partition, after, until):
        if checked := _checked(store, log, partition, page, checksum):
            batches: Iterable[pa.RecordBatch] = [checked]
        else:
            batches = _batches(store.read(log, partition, page[0] - 1, page[-1]))
        for each in batches:
            checksum = each["checksum"][-1].as_py()
            yield each


def batch(events: Sequence[StoredEvent]) -> pa.RecordBatch:
    columns = list(zip(*map(astuple, events), strict=True)) or [()] * len(SCHEMA)
    return pa.record_batch(list(map(list, columns)), schema=SCHEMA)


def hashes(events: pa.RecordBatch) -> Any:
    """`events.event_hash` of each, as a NumPy array."""
    positions, versions = np.asarray(events["position"]), np.asarray(events["version"])
    return hash_at(_digests(events), positions, versions)  # type: ignore[arg-type]


def _batches(events: Iterable[StoredEvent]) -> Iterator[pa.RecordBatch]:
    """Arrow batches of events, limited by size too, since a column holds at most 2 GiB."""
    some, size = [], 0
    for event in events:
        some.append(event)
        size += len(event.payload) + len(event.metadata)
        if len(some) == _BATCH_EVENTS or size >= PAGE_BYTES:
            yield batch(some)
            some, size = [], 0
    if some:
        yield batch(some)


def _pages(store: SqlStore, log: str, partition: int, after: int, until: int) -> Iterator[range]:
    """Divides the positions into ranges of one event, or else of at most `PAGE_BYTES`."""
    count = PAGE_EVENTS
    while after < until:
        end = min(after + count, until)
        [(size,)] = store.database.rows(_SIZE, log, partition, after, end)
        count = min(PAGE_EVENTS, max(1, (end - after) * PAGE_BYTES * 3 // (4 * size + 1)))
        if size <= PAGE_BYTES or end == after + 1:
            yield range(after + 1, end + 1)
            after = end


def _checked(
    store: SqlStore, log: str, partition: int, page: range, checksum: int
) -> pa.RecordBatch | None:
    """Returns the page if it has all its positions, and each checksum follows from the last."""
    text, payloads = _JOINED[store.database.dialect]
    joined = ", ".join([*map(text.format, _TEXTS.values()), payloads])
    select = f"SELECT {joined} FROM (SELECT * FROM {_RANGE} ORDER BY position) AS page"
    [row] = store.database.many_rows(select, log, partition, page[0] - 1, page[-1])
    try:
        events = _split(partition, len(page), *row)
    except ValueError:
        return None
    checksums = np.bitwise_xor.accumulate(hashes(events)) ^ checksum
    is_next = np.array_equal(events["position"], np.arange(page.start, page.stop))
    return events if is_next and np.array_equal(events["checksum"], checksums) else None


def _split(partition: int, count: int, *joined: str | bytes | None) -> pa.RecordBatch:
    """Raises `ValueError` unless every column has so many values of its type."""
    *texts, payloads = (each or b"" for each in joined)
    values = pc.split_pattern(pa.array(texts, pa.binary()), _SEPARATOR)
    columns = {n: each.values.cast(pa.string()) for n, each in zip(_TEXTS, values, strict=True)}
    offsets = np.cumsum(np.insert(columns.pop("size").cast(pa.int32()), 0, 0), dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(payloads)]
    columns["payload"] = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
    columns["partition"] = pa.repeat(partition, count)
    events = pa.record_batch([columns[f.name].cast(f.type) for f in SCHEMA], schema=SCHEMA)
    events.validate()
    return events


def _digests(events: pa.RecordBatch) -> Any:
    """`events.digest` of each."""
    ends, time = events["ends_append"].cast(pa.int8()), events["time"]
    first = pc.binary_join_element_wise(
        ends.cast(pa.string()), time.cast(pa.string()), events["schema_version"], " "
    )
    parts = (each.cast(pa.binary()) for each in (first, *events.select(_DIGESTED).columns))
    texts = pc.binary_join_element_wise(*parts, b"\0").to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(xxh64_intdigest, texts, repeat(HASH_SEED)), np.uint64, len(texts))
    digests = hashes.view(np.int64) & (2**63 - 1)
    if (is_erased := np.asarray(pc.starts_with(events["metadata"], ERASED))).any():
        digests[is_erased] = [
            digest_of(StoredEvent(**e)) for e in events.filter(is_erased).to_pylist()
        ]
    return digests
