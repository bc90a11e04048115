"""Drops, renames and detaches a read model with all its generations, in one transaction each."""

import json
from contextlib import suppress

from gapless.core.database import Database, identifier
from gapless.errors import GaplessError, InvalidInput
from gapless.tables.models import generations
from gapless.tables.models.models import DROPPED_LOG, Models, Role

_POSTGRES_VIEWS = """
    SELECT DISTINCT r.ev_class::regclass::text FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid
    WHERE d.classid = 'pg_rewrite'::regclass AND r.ev_class <> d.refobjid
        AND d.refobjid = to_regclass(quote_ident(current_schema()) || '.' || $1) ORDER BY 1
"""


def drop(models: Models, name: str) -> None:
    """Drop the table with its shadow, snapshot, saved state, quarantine and pause."""
    database = models.database
    with database.transaction():
        database.lock_schema()
        models.interrupt(name)
        for role in Role:
            if generation := models.find(name, role):
                generations.end(models, generation)
        database.execute("DELETE FROM _gapless_pauses WHERE name = $1", name)


def detach(models: Models, name: str, log: str) -> None:
    """Make a table forget a log. If it has read any, it keeps its rows and awaits a rebuild."""
    database = models.database
    with models.changing(name) as live:
        for role in (Role.SHADOW, Role.SNAPSHOT):
            if copy := models.find(name, role):
                generations.end(models, copy)
        forgotten = sum(
            database.execute(
                f"DELETE FROM {table} WHERE generation = $1 AND log = $2", live.id, log
            )
            for table in ("_gapless_cursors", "_gapless_quarantine")
        )
        if forgotten:
            database.execute(
                "UPDATE _gapless_generations SET fingerprint = $2, basis = '', failure = NULL "
                "WHERE id = $1",
                *(live.id, DROPPED_LOG + log),
            )


def rename(models: Models, old: str, new: str) -> None:
    """Rename it inside the caller's transaction. The database keeps its views and grants."""
    database = models.database
    database.lock_schema()
    if models.find(new) or database.columns(new):
        fix = f"run `gapless drop table {new}` first" if models.find(new) else "remove that table"
        raise InvalidInput(f"There is a table {new} already. Choose another name, or {fix}.")
    for name in models.group(old):
        models.interrupt(name)
    models.require_undamaged(models.get(old))
    database.execute(f"ALTER TABLE {identifier(old)} RENAME TO {identifier(new)}")
    database.execute("DELETE FROM _gapless_pauses WHERE name = $1", new)
    for table in ("_gapless_generations", "_gapless_pauses"):
        database.execute(f"UPDATE {table} SET name = $2 WHERE name = $1", old, new)
    select = "SELECT id, follows, basis FROM _gapless_generations"
    for id, *before in database.rows(select):
        # Each is JSON, whose keys are a table's name, or that and a log's.
        after = [
            before[0].replace(f'"{old}":', f'"{new}":'),
            before[1] and _with_basis_renamed(before[1], old, new),
        ]
        if after != before:
            update = "UPDATE _gapless_generations SET follows = $2, basis = $3 WHERE id = $1"
            database.execute(update, id, *after)


def _with_basis_renamed(basis: str, old: str, new: str) -> str:
    logic, columns = json.loads(basis)
    keys = (new + key.removeprefix(old) if key.startswith(f"{old} ") else key for key in columns)
    return json.dumps([logic, dict(zip(keys, columns.values(), strict=True))])


def views_on(database: Database, table: str) -> list[str]:
    """The views that read a table."""
    if database.dialect == "postgres":
        return [view for (view,) in database.rows(_POSTGRES_VIEWS, identifier(table))]
    views = database.rows("SELECT name FROM sqlite_master WHERE type = 'view' ORDER BY name")
    return [view for (view,) in views if table in _read_by_sqlite(database, view)]


def _read_by_sqlite(database: Database, view: str) -> set[str]:
    """SQLite records no dependencies, but names each table to an authorizer while it compiles."""
    tables: set[str] = set()

    def allow(_: int, table: str | None, *__: object) -> int:
        tables.add((table or "").lower())
        return 0

    with database.holding() as connection, suppress(GaplessError):  # the view may be broken
        connection.set_authorizer(allow)
        try:
            database.rows(f"EXPLAIN SELECT * FROM {identifier(view)}")
        finally:
            connection.set_authorizer(None)
    return tables
