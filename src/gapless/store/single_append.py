"""Appends one event to PostgreSQL in one statement, so that no lock waits for the client.

This is a fast path. In any doubt the statement stores nothing, and the general path then decides.
The version is read before the lock is taken; the unique index catches that race.
"""

import time

from gapless.core.database import Database
from gapless.core.events import EVENT_HASH_SQL, Append, Receipt, digest, partition_of
from gapless.errors import Rejected
from gapless.store import admission
from gapless.store.store import LogInfo

_EVENT_HASH = EVENT_HASH_SQL.format(
    xor="#", digest="$3::bigint", position="(position + 1)", version="next.version"
)
STATEMENT = f"""
WITH next AS (
    SELECT coalesce(max(version), 0) + 1 AS version FROM _gapless_events
    WHERE stream = $4 AND log = $1
), head AS (
    UPDATE _gapless_heads SET position = position + 1, checksum = checksum # {_EVENT_HASH}
    FROM next, _gapless_logs l
    WHERE log = $1 AND partition = $2 AND l.id = $1 AND fence IS NULL AND max_event_bytes = $5
        AND l.name = $15 AND l.partitions = $16
        AND next.version = coalesce($6::bigint + 1, next.version)
    RETURNING position, checksum, next.version
)
INSERT INTO _gapless_events (
    log, partition, position, version, checksum, time, stored_at, ends_append, stream,
    id, type, schema_version, content_type, metadata, payload
)
SELECT $1, $2, position, version, checksum, $7, $8, true, $4, $9, $10, $11, $12, $13, $14 FROM head
RETURNING version, position
"""


def append(database: Database, log: LogInfo, single: Append) -> Receipt | None:
    """Tries the append. `log` may be stale. None means that nothing was stored."""
    stream, [event] = single.stream, single.events
    if admission.size(stream, event) > log.max_event_bytes:
        return None
    admission.check(stream, event, log.max_event_bytes)
    partition, now = partition_of(stream, log.partitions), time.time_ns() // 1000
    moment = now if event.time is None else event.time
    try:
        rows = database.rows(
            STATEMENT,
            *(log.id, partition, digest(stream, event, moment, True), stream),
            *(log.max_event_bytes, single.expected_version, moment, now),
            *(event.id, event.type, event.schema_version, event.content_type, event.metadata),
            *(event.payload, log.name, log.partitions),
        )
    except Rejected:
        return None
    return Receipt(log.name, stream, rows[0][0], partition, rows[0][1], 1) if rows else None
