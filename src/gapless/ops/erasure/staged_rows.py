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
from gapless.tables.models import staging_names


def erase(database: Database) -> None:
    for name in staging_names.made_until(database, math.inf):
        with suppress(GaplessError):  # `places` finds what is left
            database.execute(f"TRUNCATE {identifier(name)}")


def places(database: Database, until: float) -> Iterator[Place]:
    """Each staging table that was made up to this time."""
    for name in staging_names.made_until(database, until):
        try:
            [(count,)] = database.rows(f"SELECT count(*) FROM {identifier(name)}")
            yield Place("staging table", name, left=count)
        except GaplessError as error:
            if database.columns(name):  # or else its batch has just ended
                yield Place("staging table", name, str(error))
