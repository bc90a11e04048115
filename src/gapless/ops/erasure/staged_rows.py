"""Empties the staging tables of projectors on a cluster, which a kill leaves behind in PostgreSQL.

A table may still be in use. Its batch then finds rows missing, as after a restart of PostgreSQL,
and is read again.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

from gapless.core.database import Database, identifier
from gapless.errors import GaplessError
from gapless.ops.erasure.report import Place

_PREFIX = "_gapless_stage_"
"""The time of its creation follows. See `gapless.projector.staging`."""


def erase(database: Database) -> None:
    for name in _names(database, math.inf):
        with suppress(GaplessError):  # `places` finds what is left
            database.execute(f"TRUNCATE {identifier(name)}")


def places(database: Database, until: float) -> Iterator[Place]:
    """Each staging table that was made up to this time."""
    for name in _names(database, until):
        try:
            [(count,)] = database.rows(f"SELECT count(*) FROM {identifier(name)}")
            yield Place("staging table", name, left=count)
        except GaplessError as error:
            if database.columns(name):  # or else its batch has just ended
                yield Place("staging table", name, str(error))


def _names(database: Database, until: float) -> list[str]:
    if database.dialect != "postgres":
        return []
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    found = database.rows(f"{tables} AND tablename ~ $1 ORDER BY 1", f"^{_PREFIX}[0-9]+_")
    # The time in a name is rounded.
    return [n for (n,) in found if int(n.removeprefix(_PREFIX).partition("_")[0]) <= until + 1]
