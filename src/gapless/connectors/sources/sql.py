"""Builds the statements that PostgreSQL and MariaDB sources share.

The database turns every value into text, under the same session settings for Spark's JDBC reader
and for the poller. No driver's idea of dates, zones or unsigned numbers then plays any part.
"""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any

from gapless.connectors.importer.times import zone_named
from gapless.connectors.sources.progress import TableScan
from gapless.connectors.sources.table import SourceChunk, SourceTable, TableLayout
from gapless.connectors.sources.values import MAX_SCALE
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput
from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.types import ArrayType, DecimalType, Scalar, Type
from gapless.schema.widening import is_exact

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_ALL_ROWS = 2**63 - 1


@dataclass(frozen=True)
class SourceColumn:
    type: Type
    ordered: str
    """The SQL by which it is compared and sorted."""
    text: str
    """The SQL that gives it as text."""
    has_zone: bool = False
    tick: float = 0.0
    """For a time, the seconds from one value to the next."""
    is_unbounded: bool = False
    number: int | None = None


def decimal(precision: int | None, scale: int | None) -> tuple[DecimalType, bool]:
    """Maps a decimal column, and tells whether it can hold more digits than that type."""
    if precision is None or scale is None or not 0 <= scale <= precision:
        return DecimalType(MAX_PRECISION - MAX_SCALE, 0), True
    if precision > MAX_PRECISION:
        return DecimalType(MAX_PRECISION, min(scale, MAX_SCALE)), True
    return DecimalType(precision, scale), False


class SqlTable(SourceTable):
    def __init__(
        self,
        settings: SourceSettings,
        name: str,
        columns: dict[str, SourceColumn],
        key: Sequence[str],
    ) -> None:
        """Takes the table's `name` as a quoted identifier."""
        types = {name: column.type for name, column in columns.items()}
        numbers = {name: c.number for name, c in columns.items() if c.number is not None}
        unbounded = frozenset(name for name, column in columns.items() if column.is_unbounded)
        self.layout = TableLayout(types, tuple(key), numbers, unbounded).chosen(settings)
        self._settings, self._name, self._described = settings, name, columns
        self._columns = [columns[name] for name in self.layout.columns]
        self._key = [columns[name] for name in self.layout.key]
        self._may_lack_key = self.layout.key != tuple(key)
        self._poll = [columns[self.layout.find(settings.poll, "poll")]] if settings.poll else []
        if any(c.type == Scalar.DOUBLE or isinstance(c.type, ArrayType) for c in self._key):
            raise InvalidInput("A key cannot hold floats or arrays. Name other columns as `key`.")
        if any(not (is_exact(c.type) or c.type == Scalar.TIMESTAMP) for c in self._poll):
            raise InvalidInput(
                f"poll names {settings.poll!r}, which holds neither exact numbers nor times of "
                "day. Name a column that rises with each change, such as id or updated_at."
            )

    def is_outdated(self) -> bool:
        return self.describe() != self._described

    @abstractmethod
    def describe(self) -> dict[str, SourceColumn]:
        """Returns all the columns that the table has now."""

    @abstractmethod
    def query(self, sql: str) -> Sequence[Sequence[Any]]: ...

    @abstractmethod
    def literal(self, column: SourceColumn, text: str) -> str:
        """Returns SQL for the value that the column gives as this text."""

    @abstractmethod
    def compare(self, columns: Sequence[SourceColumn], sign: str, bound: Sequence[str]) -> str:
        """Returns SQL that compares the columns to the bound with `>` or `<=`, using an index."""

    @abstractmethod
    def jdbc_options(self) -> dict[str, str]:
        """Returns JDBC options, with the password only under `password`, which Spark redacts."""

    @abstractmethod
    def now(self) -> float:
        """Returns the database's clock in seconds since 1970."""

    @abstractmethod
    def open_transactions(self) -> frozenset[str]:
        """Returns an id for each other session's transaction, which is stable until it ends."""

    @property
    def grace(self) -> float:
        """The grace period, plus one tick of the column, during which more rows can take a time."""
        return self._settings.grace + self._poll[0].tick

    def chunks(self, after: str | None) -> Iterator[SourceChunk]:
        present = [f"{column.ordered} IS NOT NULL" for column in self._key]
        while True:
            above = [self.compare(self._key, ">", json.loads(after))] if after else []
            select = self._select(self._key, [*present, *above], self._key)
            found = self.query(f"{select} LIMIT 1 OFFSET {self._settings.chunk_rows - 1}")
            until = json.dumps(found[0]) if found else None
            yield SourceChunk(after, until)
            if (after := until) is None:
                return

    def read(self, spark: "SparkSession", chunk: SourceChunk) -> "DataFrame":
        return self._frame(spark, self._within(chunk))

    def read_up_to(self, spark: "SparkSession", chunk: SourceChunk, top: str | None) -> "DataFrame":
        """Reads a chunk without the rows that polling will find."""
        poll = self._poll[0]
        below = "" if top is None else f" OR {poll.ordered} <= {self.literal(poll, top)}"
        return self._frame(spark, [*self._within(chunk), f"({poll.ordered} IS NULL{below})"])

    def newest(self, after: str | None, now: float, until: str | None = None) -> str | None:
        """Returns the highest polling value above `after`. Times in the future do not count."""
        poll = self._poll[0]
        if until is None and poll.type == Scalar.TIMESTAMP:
            zone = UTC if poll.has_zone else zone_named(self._settings.timezone)
            until = earliest_to_come(now, zone)
        select = self._select(self._poll, self._between(after, until), self._poll)
        found = self.query(f"{select} DESC LIMIT 1")
        return str(found[0][0]) if found else None

    def page(self, scan: TableScan) -> tuple[list[Sequence[Any]], tuple[str, ...] | None]:
        """Returns the next rows by column, and the page's last key unless it is the last page."""
        order, size = self._poll + [c for c in self._key if c not in self._poll], len(self._columns)
        where = self._between(scan.after, scan.until)
        if scan.last:
            where.append(self.compare(order, ">", scan.last))
        select = self._select(self._columns + order, where, order)
        rows = self.query(f"{select} LIMIT {self._settings.page_rows}")
        columns: list[Sequence[Any]] = [*zip(*rows, strict=True)] or [()] * size
        is_full = len(rows) == self._settings.page_rows
        return columns[:size], tuple(rows[-1][size:]) if is_full else None

    def _frame(self, spark: "SparkSession", where: list[str]) -> "DataFrame":
        # Without a limit, MariaDB drops the order of a subquery.
        query = f"{self._select(self._columns, where, self._key)} LIMIT {_ALL_ROWS}"
        options = self.jdbc_options() | {"query": query, "fetchsize": "5000"}
        return spark.read.format("jdbc").options(**options).load().toDF(*self.layout.columns)

    def _select(
        self, columns: list[SourceColumn], where: list[str], order: list[SourceColumn]
    ) -> str:
        texts = ", ".join(f"{column.text} AS gapless_{n}" for n, column in enumerate(columns))
        return (
            f"SELECT {texts} FROM {self._name} WHERE {' AND '.join(where) or 'TRUE'} "
            f"ORDER BY {', '.join(column.ordered for column in order)}"
        )

    def _within(self, chunk: SourceChunk) -> list[str]:
        bounds = ((">", chunk.after), ("<=", chunk.until))
        where = [self.compare(self._key, sign, json.loads(text)) for sign, text in bounds if text]
        if self._may_lack_key and chunk.until and not chunk.after:  # to report such rows
            return [f"({' OR '.join(where + [f'{c.ordered} IS NULL' for c in self._key])})"]
        return where

    def _between(self, after: str | None, until: str | None) -> list[str]:
        poll = self._poll[0]
        bounds = {">": after, "<=": until}
        return [f"{poll.ordered} IS NOT NULL"] + [
            f"{poll.ordered} {sign} {self.literal(poll, text)}"
            for sign, text in bounds.items()
            if text is not None
        ]


def earliest_to_come(now: float, zone: tzinfo) -> str:
    """Returns the earliest local time that the zone's clocks can still show, even going back."""
    local = datetime.fromtimestamp(now, zone)
    back = (local.utcoffset() or timedelta()) - (local.replace(fold=1).utcoffset() or timedelta())
    return (local.replace(tzinfo=None) - back).isoformat(" ")
