"""The event store on Apache Cassandra. `writer.py` explains how an append commits."""

from gapless.errors import not_installed

try:
    from gapless.store.cassandra.store import CassandraStore
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "cassandra":
        raise
    raise not_installed("Cassandra", "cassandra") from None

__all__ = ["CassandraStore"]
