"""A PostgreSQL URL: connects to it, and says why that fails."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from gapless.core.database.postgres_connection import Connection, is_full
from gapless.errors import Denied, GaplessError, InvalidInput, Unavailable

_DEFAULTS = {
    "application_name": "gapless",
    "client_encoding": "UTF8",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "tcp_user_timeout": "60000",
}
# libpq gives a failed connection no SQLSTATE, so we match its, PostgreSQL's and PgBouncer's text.
_DENIALS = {
    "authentication failed|no password|no such user": "Check the user and password in its URL",
    "pg_hba.conf": "Allow this user and host there, or set sslmode in its URL",
    "not permitted to log in": "Give the role LOGIN",
    "permission denied for database": "Grant the role CONNECT",
    "certificate (verify|file|for)|client certificate|SSL error: .* alert|does not support SSL": (
        "Check sslmode, sslrootcert and sslcert in its URL"
    ),
}
_NO_DATABASE = re.compile(r'database ".*" does not exist|no such database')
_WRONG_SETTINGS = re.compile(r"does not exist|no such database|invalid \w+ value|bad value for")
_FORMATS = "_gapless_formats"
# Our fixed tables, each with its number of unique indexes. A generation's tables end in its id.
_TABLES = """
    SELECT relname, (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisunique)
    FROM pg_class c WHERE relname ~ '^_gapless_[a-z_]+$' AND relkind IN ('r', 'p')
    AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
"""
_RESTORE = "If it is being restored, wait for that to end. If it is new, restart this program."


class PostgresServer:
    def __init__(self, url: str, *, existing: bool = False) -> None:
        self.tables: dict[str, int] = {_FORMATS: 1} if existing else {}
        """The tables of Gapless that the database has had, with their unique index counts."""
        try:
            self.options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
            # A misplaced @ or / moves part of a password to where errors would show it.
            well_formed = (
                url.partition("?")[0].count("@") <= 1
                and "@" not in self.options.get("dbname", "")
                and bool(re.fullmatch(r"[\d,]*", self.options.get("port", "")))
            )
        except psycopg.Error:
            well_formed = False
        if not well_formed:
            raise InvalidInput(
                "A PostgreSQL URL cannot be read. Write postgresql://user:password@host/database, "
                "and percent-encode special characters in the password."
            )

    def __str__(self) -> str:
        return f"PostgreSQL ({self.options.get('host', 'local')}/{self.options.get('dbname', '')})"

    def connect(self) -> Connection:
        """Opens a connection. A restore breaks them all, so each checks that none is running."""
        try:
            connection = Connection.open(self.options)
            try:
                if self.tables:
                    self.require_restored(connection)
            except BaseException:
                connection.close()
                raise
        except psycopg.Error as error:
            raise self._refusal(error) from error
        return connection

    def require_restored(self, connection: Connection) -> None:
        """Raises during a restore, which creates tables, fills them, and indexes them last."""
        found = own_tables(connection)
        if self.tables and _FORMATS not in found:
            raise self.lacks(f"the table {_FORMATS}")
        for table, indexes in ({_FORMATS: 1} | self.tables).items():
            if found.get(table, indexes) < indexes:  # an older backup may lack a whole table
                raise self.lacks(f"a unique index on {table}")

    def lacks(self, what: str) -> Unavailable:
        return Unavailable(f"{self} lacks {what}. {_RESTORE}")

    def unreachable(self, error: psycopg.Error) -> Unavailable:
        return Unavailable(
            f"{self} cannot be reached: {message_of(error)}. Check that it is running."
        )

    def _refusal(self, error: psycopg.Error) -> GaplessError:
        text = message_of(error)
        for sign, fix in _DENIALS.items():
            if re.search(sign, text):
                return Denied(f"{self}: {text}. {fix}.")
        if self.tables and _NO_DATABASE.search(text):
            return Unavailable(f"{self}: its database does not exist any more. Restore it.")
        if _WRONG_SETTINGS.search(text):
            return InvalidInput(f"{self}: {text}. Check its URL in gapless.toml.")
        if is_full(error):
            return Unavailable(
                f"{self}: {text}. Raise the server's limit, or lower max_connections in "
                "gapless.toml."
            )
        return self.unreachable(error)


def message_of(error: psycopg.Error) -> str:
    return (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")


def own_tables(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(_TABLES, prepare=False).fetchall())
