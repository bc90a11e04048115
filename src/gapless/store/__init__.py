"""The event store, which is the source of truth, and the relay that publishes it to Kafka.

It may import `kafka`, `schema` and `core`.
"""

from gapless.core.database import connect
from gapless.core.settings import MAX_CONNECTIONS
from gapless.store.sql import SqlStore
from gapless.store.store import LogInfo, Store

__all__ = ["LogInfo", "SqlStore", "Store", "open_store"]


def open_store(
    url: str, max_connections: int = MAX_CONNECTIONS, *, existing: bool = False
) -> Store:
    """See `connect` for the options. Cassandra's driver needs one connection to each node."""
    if url.startswith("cassandra://"):
        from gapless.store.cassandra import CassandraStore

        return CassandraStore(url)
    database = connect(url, max_connections, existing=existing)
    try:
        return SqlStore(database)
    except BaseException:
        database.close()
        raise
