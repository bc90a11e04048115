"""Decides between the partitions of a key that has records in several, whatever the batches.

The rule is that of a foreign topic: the partition that has the key's greatest timestamp wins, and
its last record counts. A table beside the sink's keeps that rank, also for a deleted key.
"""

from __future__ import annotations

from hashlib import sha256
from typing import TYPE_CHECKING

from gapless.connectors.sinks.streaming.lookup import saved_rows
from gapless.schema.types import quote
from gapless.tables.models.shape import Column, Shape
from gapless.tables.models.table import ModelTable

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_TIME, _TOPIC, _PARTITION = RANK = ("_gapless_time", "_gapless_topic", "_gapless_partition")
_TYPES = ("bigint", "string", "bigint")


def can_rank(rows: DataFrame) -> bool:
    types = dict(rows.dtypes)
    has_offset = "offset" in types and types.get("partition") in ("int", "bigint")
    return has_offset and types.get("timestamp") == "timestamp"


def table_for(table: ModelTable) -> ModelTable:
    key = [column for column in table.shape.columns if column.name in (table.shape.key or ())]
    name = table.database.canonical_name(table.name)
    identity = "\n".join([name, *sorted(f"{column.name} {column.type}" for column in key)])
    shape = Shape((*key, *map(Column, RANK, _TYPES)), table.shape.key)
    digest = sha256(identity.encode()).hexdigest()[:16]
    return ModelTable(table.database, f"_gapless_ranks_{digest}", shape)


def winners(rows: DataFrame, ranks: ModelTable, has_saved: bool) -> DataFrame:
    """The rows that replace their keys' rows, each with its key's new `RANK`."""
    both = rows.selectExpr(
        "*",
        f"unix_micros(`timestamp`) AS {_TIME}",
        f"cast({'`topic`' if 'topic' in rows.columns else 'NULL'} AS string) AS {_TOPIC}",
        f"cast(`partition` AS bigint) AS {_PARTITION}",
        "true AS _gapless_is_new",
    )
    if has_saved:
        saved = rows.sparkSession.createDataFrame(saved_rows(ranks, both, RANK))
        both = both.unionByName(saved, allowMissingColumns=True)
    key = ", ".join(map(quote, ranks.shape.key or ()))
    order = ", ".join(f"{name} DESC" for name in (*RANK, "_gapless_is_new", "`offset`"))
    newest = f"max({_TIME}) OVER (PARTITION BY {key}, {_TOPIC}, {_PARTITION}) AS {_TIME}"
    others = (quote(name) for name in both.columns if name != _TIME)
    ranked = both.selectExpr(*others, newest).selectExpr(
        "*", f"row_number() OVER (PARTITION BY {key} ORDER BY {order}) AS _gapless_rank"
    )
    return ranked.where("_gapless_rank = 1 AND _gapless_is_new")
