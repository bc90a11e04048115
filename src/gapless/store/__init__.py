"""The event store, which is the source of truth, and the relay that publishes it to Kafka.

To add a store, implement `store.Store` and `core.notes.Notes` as `sql.py` and `cassandra/` do, give
it a URL scheme in `open_store` below, and add it to the fixture in tests/store/conftest.py.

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
    """The store at a URL. The options are those of `connect`; Cassandra does not use them."""
    if url.startswith("cassandra://"):
        from gapless.store.cassandra import CassandraStore

        return CassandraStore(url)  # its driver needs one connection to each node
    database = connect(url, max_connections, existing=existing)
    try:
        return SqlStore(database)
    except BaseException:
        database.close()
        raise
