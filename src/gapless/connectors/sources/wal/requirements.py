"""Reads what PostgreSQL's catalog says of a table, and decides whether it can be captured."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gapless.connectors.sources.table import TableLayout
from gapless.core.database import Database, identifier, identifiers
from gapless.errors import Denied, InvalidInput

# No query here waits for a table's lock.
_PARTS = """
    WITH RECURSIVE tree AS (
        SELECT to_regclass($1)::oid AS oid, '' AS attached
        UNION SELECT inhrelid, i.xmin::text FROM pg_inherits i JOIN tree ON inhparent = tree.oid
    )
    SELECT c.oid, c.oid::regclass::text, relkind::text, relpersistence = 'p', relfilenode, attached,
        (SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
        c.oid = to_regclass($1) AND row_security_active(c.oid), relreplident = 'f', ARRAY(
            SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                AND array_position(indkey::int2[], attnum) < indnkeyatts
            WHERE indrelid = c.oid AND indimmediate AND CASE relreplident
                WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END ORDER BY 1)
    FROM tree JOIN pg_class c USING (oid) ORDER BY c.oid <> to_regclass($1), c.oid
"""
_UNIQUE = """
    SELECT ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = indrelid AND array_position(indkey::int2[], attnum) < indnkeyatts)
    FROM pg_index WHERE indrelid = $1 AND indisunique AND indimmediate AND indisvalid
    AND indpred IS NULL AND indexprs IS NULL
"""
_GENERATED = """
    SELECT attname FROM pg_attribute
    WHERE attrelid = $1 AND attgenerated <> '' AND NOT attisdropped ORDER BY attnum
"""
_SESSION = "SELECT current_user, current_setting('server_version_num')::int"
_PUBLISHES_GENERATED = 180_000


class Part(NamedTuple):
    """A table, or one of its partitions or children."""

    oid: int
    name: str
    kind: str
    is_logged: bool
    file: int
    attached: str
    """The transaction that made it a partition."""
    primary_key: int | None
    """The constraint's OID."""
    hides_rows: bool
    identity_is_row: bool
    identity: list[str]


def parts_of(database: Database, quoted_name: str) -> list[Part]:
    """The table first, and then all that is below it."""
    return [Part(*row) for row in database.rows(_PARTS, quoted_name)]


def generated_columns(database: Database, oid: int) -> list[str]:
    return [name for (name,) in database.rows(_GENERATED, oid)]


def check(database: Database, table: str, layout: TableLayout, parts: Sequence[Part]) -> None:
    """Refuses a table whose rows or changes would not all arrive, or whose writes would fail."""
    key, root, [(user, version)] = layout.key, parts[0], database.rows(_SESSION)
    is_parent = root.kind == "r" and len(parts) > 1
    if is_parent or not all(part.kind in "rp" and part.is_logged for part in parts):
        raise InvalidInput(
            f"{table} is a view, an unlogged or foreign table, or one that others inherit "
            "from, so not all of its changes are in the WAL. Use `poll` for `capture`."
        )
    if root.hides_rows:
        raise Denied(
            f"Row security hides rows of {table} from a load, and none from the WAL. Have an "
            f"administrator run: ALTER ROLE {identifier(user)} BYPASSRLS;"
        )
    if root.kind == "p" and not root.primary_key:
        raise InvalidInput(
            f"A new partition of {table} would have no replica identity, so its updates would "
            f"fail. Run: ALTER TABLE {root.name} ADD PRIMARY KEY ({identifiers(key)});"
        )
    if not any(set(columns) <= set(key) for (columns,) in database.rows(_UNIQUE, root.oid)):
        raise InvalidInput(
            f"Changes are applied by key, and {table} has no unique index on {', '.join(key)} "
            f"that is checked at once. Run: CREATE UNIQUE INDEX CONCURRENTLY ON {root.name} "
            f"({identifiers(key)});"
        )
    generated = generated_columns(database, root.oid)
    if selected := [name for name in generated if name in layout.columns]:
        others = [name for name in layout.columns if name not in generated]
        raise InvalidInput(
            f"The WAL does not give the generated column {identifier(selected[0])} of {table}. "
            f"Compute it in a projection, and set columns = "
            f"{json.dumps(others, ensure_ascii=False)}."
        )
    for part in (part for part in parts if part.kind == "r"):
        if not (part.identity_is_row or set(key) <= set(part.identity)):
            raise InvalidInput(
                f"The replica identity of {part.name} lacks its key, so a change would not "
                f"name its row. Run: ALTER TABLE {part.name} REPLICA IDENTITY FULL;"
            )
        in_identity = [name for name in generated if part.identity_is_row or name in part.identity]
        if in_identity and version >= _PUBLISHES_GENERATED:
            raise InvalidInput(
                f"The replica identity of {part.name} has the generated column "
                f"{identifier(in_identity[0])}, so its updates would fail. Use a primary key "
                f"without that column, and run: ALTER TABLE {part.name} REPLICA IDENTITY DEFAULT;"
            )
