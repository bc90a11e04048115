"""Reads a table or view of MariaDB as a source."""

import random
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from typing import Any
from uuid import uuid4

from gapless.connectors.sources.mariadb_url import MariadbAddress
from gapless.connectors.sources.sql import SourceColumn, SqlTable, decimal
from gapless.core.settings.sources import SourceSettings
from gapless.errors import (
    Denied,
    GaplessError,
    InvalidInput,
    Unavailable,
    did_you_mean,
    not_installed,
)
from gapless.schema.types import DecimalType, Scalar, Type, quote

try:
    import pymysql

    from gapless.connectors.sources.mariadb_connection import WatchedConnection
except ImportError:
    raise not_installed("A MariaDB source", "mariadb") from None

# No other mode is on, so zero dates can be compared. Spark has no dialect for MariaDB's URLs,
# and puts names in double quotes. A sort looks only at the first max_sort_length bytes of a value,
# and a comparison at all of them, so pages would pass over keys that begin alike.
_SESSION = (
    "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci, time_zone = '+00:00', "
    "sql_mode = 'ANSI_QUOTES', net_write_timeout = 3600, max_sort_length = 16384"
)
_COLUMNS = """
    SELECT column_name, data_type, column_type, numeric_precision, numeric_scale, datetime_precision
    FROM information_schema.columns WHERE table_schema = database() AND table_name = {}
    ORDER BY ordinal_position
"""
_TYPES: dict[str, Type] = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year"), Scalar.BIGINT),
    **dict.fromkeys(("float", "double"), Scalar.DOUBLE),
    **dict.fromkeys(("datetime", "timestamp"), Scalar.TIMESTAMP),
    "date": Scalar.DATE,
}
_SHAPES = ("geometry", "point", "linestring", "polygon", "geometrycollection")
_UNSIGNED_64_BITS = DecimalType(20, 0)
_BITS: dict[int, Type] = {1: Scalar.BOOLEAN, 64: _UNSIGNED_64_BITS}
_NEEDS_PROCESS = 1227
_NO_DATABASE = 1049
_DENIED = {1044, 1045, 1130, 1142, 1143, 1698, 3159}
_LOST = {2006, 2013, 2055}
_PASSING = {1040, 1047, 1053, 1203, 1205, 1213, 1226, 1927, 2002, 2003, *_LOST}
_CACHE_SECONDS = 0.1


class MariadbTable(SqlTable):
    def __init__(self, settings: SourceSettings) -> None:
        self._address = address = MariadbAddress.parse(settings.url)
        self._table = settings.table
        with self._translating():
            self._connection = WatchedConnection(address)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.query(_SESSION)
            self.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            if not (columns := self.describe()):
                known = did_you_mean(settings.table, (row[0] for row in self.query("SHOW TABLES")))
                raise InvalidInput(f"{address} has no table {settings.table!r}. {known}")
            name = quote(settings.table)
            key = [row[4] for row in self.query(f"SHOW KEYS FROM {name}") if row[2] == "PRIMARY"]
            super().__init__(settings, name, columns, key)
            on_failure.pop_all()

    def close(self) -> None:
        with suppress(pymysql.Error):
            self._connection.close()

    def describe(self) -> dict[str, SourceColumn]:
        return {row[0]: _column(*row) for row in self.query(_COLUMNS.format(_string(self._table)))}

    def query(self, sql: str) -> Sequence[Sequence[Any]]:
        with self._translating():
            return self._connection.query(sql)

    def literal(self, column: SourceColumn, text: str) -> str:
        if column.type == Scalar.BINARY:
            return f"X'{bytes.fromhex(text).hex()}'"
        if column.type in (Scalar.BIGINT, Scalar.BOOLEAN) or isinstance(column.type, DecimalType):
            return f"{Decimal(text):f}"  # in quotes, it could be compared as a float
        return _string(text)

    def compare(self, columns: Sequence[SourceColumn], sign: str, bound: Sequence[str]) -> str:
        name, value = columns[0].ordered, self.literal(columns[0], bound[0])
        if len(columns) == 1:
            return f"{name} {sign} {value}"
        rest = self.compare(columns[1:], sign, bound[1:])
        return f"({name} {sign[0]} {value} OR {name} = {value} AND {rest})"

    def now(self) -> float:
        return float(self.query("SELECT unix_timestamp(now(6))")[0][0])

    def open_transactions(self) -> frozenset[str]:
        """Lists open transactions. InnoDB serves a cached list until nobody has asked for a while.

        The list is fresh if it shows this very query, which takes a transaction of our own.
        """
        for _ in range(50):
            token = uuid4().hex
            self.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            rows = self.query(
                f"SELECT trx_query LIKE '%{token}%', concat(trx_mysql_thread_id, ' ', trx_started) "
                "FROM information_schema.innodb_trx"
            )
            self.query("COMMIT")
            if any(is_ours for is_ours, _ in rows):
                return frozenset(name for is_ours, name in rows if not is_ours)
            time.sleep(_CACHE_SECONDS * (1 + random.random()))
        raise Unavailable(
            f"{self._address} gives only an old list of its transactions. Have whatever else "
            "reads information_schema.innodb_trx do so less often."
        )

    def jdbc_options(self) -> dict[str, str]:
        return self._address.jdbc_options() | {"sessionInitStatement": _SESSION}

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (ssl.SSLError, FileNotFoundError) as error:
            raise InvalidInput(f"The source's sslrootcert cannot be read: {error}.") from None
        except pymysql.Error as error:
            code, text = error.args[0], f"{self._address}: {str(error.args[-1]).rstrip('.')}."
            if code == _NEEDS_PROCESS:
                raise Denied(
                    f"{self._address} hides the transactions that may yet commit. GRANT PROCESS "
                    "ON *.* to the user, or set unsafe_ignore_transactions and a longer grace."
                ) from None
            if code == _NO_DATABASE:
                raise InvalidInput(f"{text} Check the source's url.") from None
            if code in _DENIED or ("SSL" in text and code not in _LOST):
                raise Denied(f"{text} Check the source's url and its user's rights.") from None
            if code in _PASSING or isinstance(error, pymysql.InterfaceError):
                raise Unavailable(f"{text} Check that it is running.") from None
            raise GaplessError(text) from None


def _column(
    name: str, kind: str, whole: str, precision: int, scale: int, digits: int
) -> SourceColumn:
    quoted, of = quote(name), _TYPES.get(kind, Scalar.STRING)
    ordered = shown = quoted
    # These take no cast, which gives null for more than max_allowed_packet.
    if kind.endswith(("binary", "blob")):
        return SourceColumn(Scalar.BINARY, quoted, f"hex({quoted})")
    if kind.endswith("text"):
        return SourceColumn(of, quoted, quoted)
    if kind == "decimal":
        of, is_unbounded = decimal(precision, scale)
        return SourceColumn(of, quoted, f"cast({quoted} AS char)", is_unbounded=is_unbounded)
    if kind == "bigint" and "unsigned" in whole:
        of = _UNSIGNED_64_BITS
    elif kind == "bit":
        of = _BITS.get(precision, Scalar.BIGINT)
        shown = f"cast({quoted} AS unsigned)"
    elif kind == "float":  # its own text has six digits
        shown = f"cast({quoted} AS double)"
    elif kind in ("enum", "set"):  # these sort by their numbers, but compare as text
        ordered = f"cast({quoted} AS char)"
    elif kind.removeprefix("multi") in _SHAPES:
        shown = f"st_astext({quoted})"
    tick = 10.0**-digits if of == Scalar.TIMESTAMP else 0.0
    return SourceColumn(of, ordered, f"cast({shown} AS char)", kind == "timestamp", tick)


def _string(text: str) -> str:
    """Quotes text for any sql_mode: Spark asks for a query's columns before it sets ours."""
    return f"_utf8mb4 X'{text.encode().hex()}'"
