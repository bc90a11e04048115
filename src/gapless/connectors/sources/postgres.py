"""Reads a table or view of PostgreSQL as a source."""

import re
import ssl
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from urllib.parse import quote

from psycopg import ConnectionInfo
from psycopg.sql import Literal

from gapless.connectors.sources.sql import SourceColumn, SqlTable, decimal
from gapless.core.database import Database, connect, identifier, silence
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput, did_you_mean
from gapless.schema.types import ArrayType, Scalar, Type

SESSION = (
    "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'iso_8601'; "
    "SET extra_float_digits = 3; SET bytea_output = 'hex'"
)
_TRANSACTION = SESSION.replace("SET ", "SET LOCAL ")  # a pooler lends its sessions to others
_TABLES = """
    SELECT c.oid, n.nspname, c.relname, pg_table_is_visible(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
    AND n.nspname NOT IN ('pg_catalog', 'information_schema')
"""
BASE_TYPE = """
    WITH RECURSIVE inner_ (oid, is_array, dimensions, modifier, depth) AS (
        SELECT {}, false, 1, -1, 0
        UNION ALL SELECT coalesce(e.oid, t.typbasetype), is_array OR e.oid IS NOT NULL,
            greatest(dimensions, t.typndims), greatest(modifier, t.typtypmod), depth + 1
        FROM inner_ JOIN pg_type t USING (oid)
        LEFT JOIN pg_type e ON e.oid = t.typelem AND e.typarray = t.oid AND NOT is_array
        WHERE t.typbasetype <> 0 OR e.oid IS NOT NULL
    )
    SELECT typname, is_array, dimensions, modifier, oid FROM inner_ JOIN pg_type USING (oid)
    ORDER BY depth DESC LIMIT 1
"""
"""The type inside any domains and one array. Format it with SQL for a type's OID."""
_COLUMNS = f"""
    SELECT a.attname, typname, is_array::int * greatest(a.attndims, dimensions),
        greatest(a.atttypmod, modifier), a.attnum, array_position(i.indkey::int2[], a.attnum)
    FROM pg_attribute a CROSS JOIN LATERAL ({BASE_TYPE.format("a.atttypid")}) base
    LEFT JOIN pg_index i ON i.indrelid = a.attrelid AND i.indisprimary
        AND array_position(i.indkey::int2[], a.attnum) < i.indnkeyatts
    WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
"""
# Any user may see these locks, and a transaction has one before it has written anything: its
# now() is fixed from its start. Processes without a user, such as autovacuum, write no rows.
_OPEN = """
    SELECT l.pid || ' ' || l.virtualxid FROM pg_locks l JOIN pg_stat_activity a USING (pid)
    WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.pid <> pg_backend_pid()
    AND a.datname = current_database() AND a.usesysid IS NOT NULL
"""
_TYPES: dict[str, Type] = {
    **dict.fromkeys(("int2", "int4", "int8", "oid"), Scalar.BIGINT),
    **dict.fromkeys(("float4", "float8"), Scalar.DOUBLE),
    **dict.fromkeys(("timestamp", "timestamptz"), Scalar.TIMESTAMP),
    "bool": Scalar.BOOLEAN,
    "date": Scalar.DATE,
    "bytea": Scalar.BINARY,
}
_SHARED_WITH_JDBC = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")


class PostgresTable(SqlTable):
    def __init__(self, settings: SourceSettings, shared: Database | None = None) -> None:
        """Connects to the source's URL, unless it is given a database that others use too."""
        self._database = shared or connect(postgres_url(settings))
        self._is_shared = shared is not None
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.oid, name = self._find(settings.table)
            rows = self._database.rows(_COLUMNS, name)
            key = sorted((row[-1], row[0]) for row in rows if row[-1] is not None)
            columns = {row[0]: postgres_column(*row[:-1]) for row in rows}
            super().__init__(settings, name, columns, [name for _, name in key])
            on_failure.pop_all()

    def close(self) -> None:
        if not self._is_shared:
            self._database.close()

    def describe(self) -> dict[str, SourceColumn]:
        rows = self._database.rows(_COLUMNS, self._name)
        return {row[0]: postgres_column(*row[:-1]) for row in rows}

    def query(self, sql: str, *parameters: object) -> Sequence[Sequence[Any]]:
        with self._database.snapshot():
            self._database.execute(_TRANSACTION)
            return self._database.rows(sql, *parameters)

    def literal(self, column: SourceColumn, text: str) -> str:
        return Literal(text).as_string()  # without a type, so it takes the column's

    def compare(self, columns: Sequence[SourceColumn], sign: str, bound: Sequence[str]) -> str:
        names = ", ".join(column.ordered for column in columns)
        return f"({names}) {sign} ({', '.join(map(self.literal, columns, bound))})"

    def now(self) -> float:
        return float(self.query("SELECT extract(epoch FROM clock_timestamp())")[0][0])

    def open_transactions(self) -> frozenset[str]:
        if self.query("SELECT pg_is_in_recovery()")[0][0]:
            raise InvalidInput(
                f"{self._database} is a standby, which cannot see the transactions that may yet "
                "commit. Poll the primary, or set unsafe_ignore_transactions and a longer grace."
            )
        return frozenset(name for (name,) in self.query(_OPEN))

    def jdbc_options(self) -> dict[str, str]:
        """Copies the live connection's login, so that PGPASSWORD and .pgpass work for Spark too."""
        with self._database.holding() as connection:
            return self._jdbc_options(connection.info)

    def _jdbc_options(self, info: ConnectionInfo) -> dict[str, str]:
        given = {k: v for k, v in info.get_parameters().items() if k in _SHARED_WITH_JDBC}
        if given.get("sslrootcert") == "system":
            given |= {"sslmode": "verify-full", "sslrootcert": _system_roots() or "system"}
        if info.host.startswith(("/", "@")):
            raise InvalidInput("Spark cannot use a Unix socket. Put a host in the source's url.")
        host = f"[{info.host}]" if ":" in info.host else info.host
        return given | {
            "url": f"jdbc:postgresql://{host}:{info.port}/{quote(info.dbname, safe='')}",
            "driver": "org.postgresql.Driver",
            "user": info.user,
            "password": info.password,
            "ApplicationName": "gapless",
            "tcpKeepAlive": "true",
            "loginTimeout": "30",
            "socketTimeout": f"{silence.UNEXPLAINED_SECONDS:.0f}",
            "sessionInitStatement": _TRANSACTION,  # with a fetch size, Spark reads in a transaction
        }

    def _find(self, wanted: str) -> tuple[int, str]:
        tables = {}
        for oid, schema, table, is_visible in self.query(_TABLES):
            for name in (f"{schema}.{table}", table)[: 1 + is_visible]:
                tables[name] = oid, f"{identifier(schema)}.{identifier(table)}"
        if wanted not in tables:
            known = did_you_mean(wanted, tables)
            raise InvalidInput(f"{self._database} has no table {wanted!r}. {known}")
        return tables[wanted]


def postgres_url(settings: SourceSettings) -> str:
    """Names the file for `sslrootcert=system`, which libpq's wheel looks for where it was built."""
    url = f"postgresql://{settings.url.partition('://')[2]}"
    if (roots := _system_roots()) and not re.search(r"[?&]sslmode=(?!verify-full)", url):
        explicit = f"sslmode=verify-full&sslrootcert={quote(roots)}"
        return re.sub(r"(?<=[?&])sslrootcert=system(?=&|$)", explicit, url)
    return url


def _system_roots() -> str | None:
    return ssl.get_default_verify_paths().cafile


def postgres_column(
    name: str, type_name: str, dimensions: int, modifier: int = -1, number: int | None = None
) -> SourceColumn:
    quoted, of, is_unbounded = identifier(name), _TYPES.get(type_name, Scalar.STRING), False
    if type_name in ("numeric", "money"):
        size = divmod(modifier - 4, 1 << 16) if modifier >= 4 else (None, None)
        of, is_unbounded = decimal(*size)
    exact = f"{quoted}::numeric{'[]' * bool(dimensions)}" if type_name == "money" else quoted
    if type_name == "xml":  # a cast keeps the declaration, which SELECT and the WAL leave out
        exact = f"{quoted}::text" if dimensions else f"textin(xml_out({quoted}))"
    if dimensions:
        for _ in range(dimensions):
            of = ArrayType(of)
        text = f"to_json({exact}::text[])::text"
        return SourceColumn(of, quoted, text, is_unbounded=is_unbounded, number=number)
    tick = 10.0 ** -(modifier if modifier >= 0 else 6) if of == Scalar.TIMESTAMP else 0.0
    has_zone = type_name == "timestamptz"
    return SourceColumn(of, exact, f"{exact}::text", has_zone, tick, is_unbounded, number)
