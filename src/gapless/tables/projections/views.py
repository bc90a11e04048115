"""What a name after FROM stands for, and its rows as a plain batch query. It imports no Spark."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from gapless.core.settings.foreign import TopicSettings
from gapless.errors import InvalidInput, did_you_mean
from gapless.schema.decoding import with_part
from gapless.schema.types import ArrayType, Columns, Scalar, StructType, Type, quote
from gapless.tables.projections import change_rows

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

LATEST = "latest."
IS_DELETED = "_type IN ('deleted', 'tombstone')"


@dataclass(frozen=True)
class Deduplication:
    """A foreign topic's `dedupe_by`."""

    field: tuple[str, ...]
    window: int
    """In microseconds."""
    prefix: str = ""
    """What the keys of its saved state start with."""

    def value(self, column: str = "") -> str:
        """The field in Spark SQL. A record in which it is null is never a duplicate."""
        path = ".".join([column or quote(self.field[0]), *map(quote, self.field[1:])])
        return f"nullif({path}, '')" if self.field == ("_stream",) else path

    def first_copies(self, events: DataFrame) -> DataFrame:
        before = (
            f"max(unix_micros(_time)) OVER (PARTITION BY {self.value()} ORDER BY _partition, "
            "_position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
        )
        is_repeat = (
            f"{self.value()} IS NOT NULL AND unix_micros(_time) - {before} <= {self.window}L"
        )
        marked = events.selectExpr("*", f"{is_repeat} AS _gapless_repeat")
        return marked.where("_gapless_repeat IS NOT TRUE").drop("_gapless_repeat")


@dataclass(frozen=True)
class View:
    name: str
    """As the projection spells it, such as `orders` or `latest.orders`."""
    source: str
    """The log, foreign topic or projection that it reads."""
    is_table: bool = False
    is_latest: bool = False
    dedupe: Deduplication | None = None
    changes: Literal["topic", "log"] | None = None
    """Set if its source is a topic of Debezium's changes, or a log that ingests one."""

    @classmethod
    def named(cls, name: str, is_table: Callable[[str], bool]) -> View:
        source = name.removeprefix(LATEST)
        if source != name and is_table(source):
            raise InvalidInput(
                f"{name} names a projection, and only a log has a latest. Read {source} as it is."
            )
        return cls(name, source, is_table(source), source != name)

    def of_topic(self, settings: TopicSettings, columns: Columns, is_only: bool) -> View:
        """The view under a foreign topic's settings."""
        if self.is_latest and settings.tombstones == "skip":
            raise InvalidInput(
                f"{self.name} would keep deleted keys, since [topics.{self.source}] says "
                'tombstones = "skip". Set it to "delete".'
            )
        if by := settings.dedupe_by:
            window, prefix = int(settings.dedupe_window * 1e6), "" if is_only else f"{self.source} "
            return replace(self, dedupe=Deduplication(field_of(columns, by), window, prefix))
        return replace(self, is_latest=self.is_latest or settings.tombstones == "delete")

    def rows(self, source: DataFrame) -> DataFrame:
        events = self.dedupe.first_copies(source) if self.dedupe else source
        if not self.is_latest:
            return events
        if self.changes:
            events = change_rows.completed(events, self.changes == "topic")
        newest = "max(_time) OVER (PARTITION BY _stream, _partition) AS _gapless_newest"
        names = with_part(["_gapless_newest", "_partition", "_position"], events.columns)
        order = ", ".join(f"{name} DESC" for name in names)
        rank = f"row_number() OVER (PARTITION BY _stream ORDER BY {order}) AS _gapless_rank"
        ranked = events.selectExpr("*", newest).selectExpr("*", rank)
        latest = ranked.where(f"_gapless_rank = 1 AND NOT {IS_DELETED}")
        return latest.drop("_gapless_newest", "_gapless_rank")


def field_of(columns: Columns, path: str) -> tuple[str, ...]:
    """The names that lead to the field that `dedupe_by` means."""
    of: Type = StructType(columns | {"_stream": Scalar.STRING})
    names = (path,) if path in columns else tuple(path.split("."))
    for name in names:
        fields = of.fields if isinstance(of, StructType) else {}
        if name not in fields:
            raise InvalidInput(f"dedupe_by names no field {name!r}. {did_you_mean(name, fields)}")
        of = fields[name]
    if isinstance(of, ArrayType | StructType):
        raise InvalidInput(f"dedupe_by names {path!r}, a list or a record. Choose a plain field.")
    return names
