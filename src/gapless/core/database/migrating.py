"""Migrates Gapless's own tables to the format of this release.

A part keeps numbered `.sql` files, written for PostgreSQL in words that SQLite also knows. The
number of files is its format version. A statement under `-- postgres` or `-- sqlite` is for that
database alone.
"""

import re
from pathlib import Path

from gapless.core import formats
from gapless.core.database.base import Database


def migrate(database: Database, part: str, folder: Path, newest: int = 0) -> None:
    """`newest` is a later version that it reads too, which needs no migration."""
    steps = sorted(folder.glob("*.sql"))
    with database.migrating():
        if _version(database, part, max(newest, len(steps))) < len(steps):
            _apply(database, part, steps)


def _apply(database: Database, part: str, steps: list[Path]) -> None:
    with database.transaction():
        database.lock_schema()
        database.execute(
            "CREATE TABLE IF NOT EXISTS _gapless_formats (part TEXT PRIMARY KEY, version INTEGER)"
        )
        for step in steps[_version(database, part, len(steps)) :]:
            script = database.adapt_ddl(step.read_text("utf-8"))
            for statement in filter(str.strip, script.split(";\n")):
                only = re.match(r"\s*-- (postgres|sqlite)\n", statement)
                if not only or only[1] == database.dialect:
                    database.execute(statement)
        database.execute(
            "INSERT INTO _gapless_formats VALUES ($1, $2) "
            "ON CONFLICT (part) DO UPDATE SET version = excluded.version",
            part,
            len(steps),
        )


def _version(database: Database, part: str, newest: int) -> int:
    if not database.columns("_gapless_formats"):
        return 0
    found = database.rows("SELECT version FROM _gapless_formats WHERE part = $1", part)
    version: int = found[0][0] if found else 0
    formats.check(f"The part {part!r} of {database}", version, newest)
    return version
