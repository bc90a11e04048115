"""SQLite and PostgreSQL behind one interface, `Database`, so that no caller branches on them.

The differences that only read models need are in `tables/models/dialects`.
"""

from pathlib import Path

from gapless.core.database.base import Database, identifier, identifiers
from gapless.core.settings import MAX_CONNECTIONS
from gapless.errors import InvalidInput

__all__ = ["Database", "connect", "identifier", "identifiers"]


def connect(
    url: str, max_connections: int = MAX_CONNECTIONS, *, existing: bool = False
) -> Database:
    """The database at a URL. No connection is made before its first use.

    With `existing`, another process has made our tables in PostgreSQL already. If they are gone,
    a restore is under way, so they are not made again.
    """
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/"):
        from gapless.core.database.sqlite import Sqlite

        return Sqlite(Path(rest[1:]), max_connections)
    if scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        from gapless.core.database.postgres import Postgres

        return Postgres(f"postgresql://{rest}", max_connections, existing=existing)
    raise InvalidInput(
        "A database URL must look like sqlite:///file.db or postgresql://user@host/database. "
        "Check [store] url and [models] url in gapless.toml."
    )
