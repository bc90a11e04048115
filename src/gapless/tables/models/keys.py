"""A table's primary key, for ORMs and for PostgreSQL's logical replication.

A GROUP BY key can be null, which PostgreSQL's PRIMARY KEY refuses. So a table there has one until
its first null key. From then on it has a plain index, and its replica identity is the whole row.
SQLite's primary keys take nulls.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from uuid import uuid4

from gapless.core.database import Database, identifier
from gapless.errors import Denied, Rejected
from gapless.tables.models.shape import clipped

if TYPE_CHECKING:
    from gapless.tables.models.table import ModelTable

NAME = "_gapless_key"
_IN_SQLITE = re.compile(rf',? CONSTRAINT {NAME} PRIMARY KEY (DESC|\((?:"[^"]*"|, )+\))')
_SCRATCH = "_gapless_copy"


def is_ours(table: ModelTable) -> bool:
    """Whether the table has the primary key that `add` makes, and not a user's or none."""
    if table.database.dialect == "sqlite":
        return bool(_IN_SQLITE.search(_body(table)))
    return _constraint(table).startswith(NAME)


def add(table: ModelTable) -> None:
    """Make the key's columns the primary key, unless there is one or the rows do not allow it."""
    if not table.shape.key:
        return
    with _if_allowed(table.database):
        if table.database.dialect == "sqlite":
            _add_in_sqlite(table)
        elif not _constraint(table) and not has_null(table, str(table)):
            # The name records which columns were nullable, so that a user's NOT NULL outlives it.
            rows = table.database.rows(
                "SELECT attname FROM pg_attribute WHERE attrelid = $1::regclass AND attnotnull",
                str(table),
            )
            nullable = sum(((clipped(c),) not in rows) << n for n, c in enumerate(table.shape.key))
            table.database.execute(
                f"ALTER TABLE {table} ADD CONSTRAINT {NAME}_{uuid4().hex[:16]}_{nullable} "
                f"PRIMARY KEY ({_listed(table)})"
            )


def remove(table: ModelTable) -> None:
    """Drop the primary key that `add` made, if it is there."""
    if not is_ours(table):
        return
    if table.database.dialect == "sqlite":
        _recreate(table, body_without_key(table))
    else:
        remove_copied(table, table)


def remove_copied(table: ModelTable, original: ModelTable) -> None:
    """Drop the key that a PostgreSQL table has from `original`, with the NOT NULL that it added."""
    if not (name := _constraint(original)).startswith(NAME):
        return
    columns = table.database.rows(
        "SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid "
        "AND attnum = ANY (conkey) WHERE conrelid = $1::regclass AND contype = 'p' "
        "ORDER BY array_position(conkey, attnum)",
        str(table),
    )
    table.database.execute(f"ALTER TABLE {table} DROP CONSTRAINT {identifier(_constraint(table))}")
    for index, (column,) in enumerate(columns):
        if int(name.rpartition("_")[2]) >> index & 1:
            table.database.execute(f"ALTER TABLE {table} ALTER {identifier(column)} DROP NOT NULL")


def ensure_replica_identity(table: ModelTable) -> None:
    """PostgreSQL refuses to delete from a published table that has none."""
    if table.database.dialect != "postgres" or _constraint(table):
        return
    identity = "SELECT relreplident::text FROM pg_class WHERE oid = $1::regclass"
    if table.database.rows(identity, str(table)) == [("d",)]:
        with _if_allowed(table.database):
            table.database.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")


def has_null(table: ModelTable, source: str) -> bool:
    """Whether a row of `source`, which has the table's columns, has a null in its key."""
    nulls = " OR ".join(f"{identifier(name)} IS NULL" for name in table.shape.key or ()) or "false"
    return bool(table.database.rows(f"SELECT 1 FROM {source} s WHERE {nulls} LIMIT 1"))


def is_repeated(table: ModelTable, error: Rejected) -> bool:
    """Whether the database refused a row because the table has its key already."""
    columns = ", ".join(f"{table.name}.{name}" for name in table.shape.key or ())
    signs = (f'"{NAME}_', f"UNIQUE constraint failed: {columns}.")
    return any(sign in str(error) for sign in signs) and "index row" not in str(error)


def body_without_key(table: ModelTable) -> str:
    """What follows the name in a SQLite table's CREATE TABLE."""
    return _IN_SQLITE.sub("", _body(table))


@contextmanager
def attachments_kept(table: ModelTable) -> Iterator[None]:
    """Makes a SQLite table's indexes and triggers again. Its views find it by name."""
    attached = table.database.rows(
        "SELECT sql FROM sqlite_master WHERE tbl_name = $1 AND type != 'table' AND sql IS NOT NULL",
        table.name,
    )
    yield
    for (sql,) in attached:
        table.database.execute(sql)


def _add_in_sqlite(table: ModelTable) -> None:
    if table.database.rows("SELECT 1 FROM pragma_table_info($1) WHERE pk", table.name):
        return
    body, key = _body(table), table.shape.key or ()
    if len(key) == 1 and table.database.columns(table.name)[key[0]].upper() == "INTEGER":
        # In any other spelling the column would be the rowid, which turns a null into a number.
        column = f"{identifier(key[0])} INTEGER"
        keyed = body.replace(column, f"{column} CONSTRAINT {NAME} PRIMARY KEY DESC", 1)
    else:
        end = body.rindex(")")
        keyed = f"{body[:end]}, CONSTRAINT {NAME} PRIMARY KEY ({_listed(table)}){body[end:]}"
    if keyed != body:
        _recreate(table, keyed)


def _recreate(table: ModelTable, body: str) -> None:
    """SQLite has no statement that adds or drops a constraint."""
    execute = table.database.execute
    names = ", ".join(map(identifier, table.database.columns(table.name)))
    with attachments_kept(table):
        execute(f"CREATE TABLE {_SCRATCH} AS SELECT {names} FROM {table}")
        table.drop()
        execute(f"CREATE TABLE {table} {body}")
        execute(f"INSERT INTO {table} ({names}) SELECT {names} FROM {_SCRATCH}")
        execute(f"DROP TABLE {_SCRATCH}")


@contextmanager
def _if_allowed(database: Database) -> Iterator[None]:
    """A table works without: its rows may repeat a key, or another role may own it."""
    database.execute(f"SAVEPOINT {NAME}")
    try:
        yield
    except (Denied, Rejected):
        database.execute(f"ROLLBACK TO {NAME}")
    database.execute(f"RELEASE {NAME}")


def _constraint(table: ModelTable) -> str:
    rows = table.database.rows(
        "SELECT conname FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'p'",
        str(table),
    )
    return str(rows[0][0]) if rows else ""


def _body(table: ModelTable) -> str:
    [(sql,)] = table.database.rows(
        "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = $1 COLLATE NOCASE",
        table.name,
    )
    return re.sub(r'^CREATE TABLE (?:"[^"]*"|[^(])*', "", sql)


def _listed(table: ModelTable) -> str:
    return ", ".join(map(identifier, table.shape.key or ()))
