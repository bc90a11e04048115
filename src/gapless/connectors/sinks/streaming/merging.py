"""Turns a batch's rows into changes to a table: appended, deduplicated, replaced or added up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from gapless.connectors.sinks.repeats import first_of_each
from gapless.connectors.sinks.streaming import ranks
from gapless.connectors.sinks.streaming.lookup import saved_rows
from gapless.errors import InvalidInput, did_you_mean
from gapless.schema.decoding import text
from gapless.schema.types import quote
from gapless.tables.changes import Changes, storable
from gapless.tables.models.shape import Column, Shape
from gapless.tables.models.table import ModelTable

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

SOURCE = ("topic", "partition", "offset")
DELETED = "_deleted"
_IS_NEW, _RANK = "_gapless_is_new", "_gapless_rank"
_NESTED = ("array", "map", "struct")
_WIDEST = dict.fromkeys(("tinyint", "smallint", "int", "bigint"), "bigint")
_WIDEST |= dict.fromkeys(("float", "double"), "double")


@dataclass(frozen=True)
class Merging:
    key: tuple[str, ...]
    add: tuple[str, ...]
    dedupe_by: str | None

    def __post_init__(self) -> None:
        if self.key and self.dedupe_by:
            raise InvalidInput(
                "`key` keeps a key's last row and `dedupe_by` its first. Give one of them."
            )
        if self.add and (not self.key or set(self.add) & set(self.key)):
            raise InvalidInput("`add` needs `key` to name other columns: those that you group by.")

    def shape(self, rows: DataFrame, present: Sequence[str]) -> Shape:
        """`present` are the table's columns, if it exists. It need not have Kafka's three."""
        known = {name: Column(name, kind) for name, kind in rows.dtypes}
        identity = self.key or ((self.dedupe_by,) if self.dedupe_by else ())
        for name in (*identity, *self.add):
            if name not in known:
                raise InvalidInput(f"The rows have no column {name!r}. {did_you_mean(name, known)}")
            if known[name].kind in _NESTED:
                raise InvalidInput(f"Column {name!r} is nested. Select a field of it instead.")
        spared = {name for name in SOURCE if present and name not in (*present, *identity)}
        spared |= {DELETED} if self._deletes(rows) else set()
        columns = (Column(name, kind) for name, kind in rows.dtypes if name not in spared)
        widened = (_widened(each) if each.name in self.add else each for each in columns)
        return Shape(tuple(widened), identity or None)

    def changes(
        self, rows: DataFrame, table: ModelTable, has_rows: bool
    ) -> list[tuple[ModelTable, Changes]]:
        """The changes to the table, and to the ranks of its keys if they are kept."""
        from gapless.tables.spark import frames

        rows = storable(rows)
        if not self.key and not self.dedupe_by:
            return [(table, Changes(rows.toArrow()))]
        with frames.pinned(rows) as pinned:
            if self.dedupe_by:
                first = first_of_each(pinned, self.dedupe_by, _order(pinned))
                if has_rows:
                    first = frames.matching(first, saved_rows(table, pinned, ()), "anti")
                return [(table, Changes(first.toArrow()))]
            if self.add or not ranks.can_rank(rows):
                last, beside = self._last(pinned, table, has_rows).toArrow(), []
            else:
                ranked = ranks.table_for(table)
                has_ranks = has_rows and bool(table.database.columns(ranked.name))
                last = ranks.winners(pinned, ranked, has_ranks).toArrow()
                beside = [(ranked, Changes(last, last))]
        kept = last
        if self._deletes(rows):
            kept = last.filter(pc.invert(pc.fill_null(last[DELETED], False)))
        return [(table, Changes(kept, last)), *beside]

    def _deletes(self, rows: DataFrame) -> bool:
        return bool(self.key) and not self.add and (DELETED, "boolean") in rows.dtypes

    def _last(self, rows: DataFrame, table: ModelTable, has_rows: bool) -> DataFrame:
        """One row for each key: that of the highest offset, with the sums."""
        types = {each.name: each.type for each in table.shape.columns if each.name in self.add}
        names, order = rows.columns, _order(rows)
        rows = rows.withColumns({name: rows[quote(name)].cast(of) for name, of in types.items()})
        both = rows.selectExpr("*", f"true AS {_IS_NEW}")
        if self.add and has_rows:
            saved = rows.sparkSession.createDataFrame(saved_rows(table, rows, self.add))
            both = both.unionByName(saved, allowMissingColumns=True)
        group = f"PARTITION BY {', '.join(map(quote, self.key))}"
        newest = ", ".join(f"{quote(name)} DESC" for name in (_IS_NEW, *order))
        rank = f"row_number() OVER ({group} ORDER BY {newest})"
        if not order and set(names) - {*self.key, *self.add}:
            ambiguous = (
                "Two rows have one key, and nothing says which is later. Keep `offset` in them."
            )
            rank = (
                f"IF(count({_IS_NEW}) OVER ({group}) > 1, raise_error({text(ambiguous)}), {rank})"
            )
        values = (_sum(name, group) if name in self.add else quote(name) for name in names)
        return both.selectExpr(*values, f"{rank} AS {_RANK}").where(f"{_RANK} = 1").drop(_RANK)


def _order(rows: DataFrame) -> list[str]:
    has_offset = "offset" in rows.columns
    return [name for name in ("offset", "partition") if has_offset and name in rows.columns]


def _widened(column: Column) -> Column:
    if column.kind == "decimal":
        return Column(column.name, f"decimal(38,{column.type.partition(',')[2]}")
    if column.kind not in _WIDEST:
        raise InvalidInput(f"`add` names {column.name!r}, a {column.type}. Cast it to a number.")
    return Column(column.name, _WIDEST[column.kind])


def _sum(name: str, group: str) -> str:
    """The user's session may have ANSI mode off, and `sum` would then wrap around."""
    total, count = (f"{each}({quote(name)}) OVER ({group})" for each in ("try_sum", "count"))
    overflow = text(f"The sum of {name} no longer fits its type. Cast it to a wider one.")
    return f"IF({total} IS NULL AND {count} > 0, raise_error({overflow}), {total}) AS {quote(name)}"
