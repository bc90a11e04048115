"""Turns the last operator's change into the rows that a table inserts and deletes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from gapless.tables.changes import DistributedChanges, storable
from gapless.tables.spark.catalyst.expressions import WEIGHT


def stored(change: DataFrame, schema: StructType) -> DataFrame:
    return storable(change.toDF(*schema.names, WEIGHT))


def split(change: pa.Table, *, consolidates: bool) -> tuple[pa.Table, pa.Table | None]:
    """The rows that come and those that go, each as often as its weight says."""
    least, most = pc.min_max(change[WEIGHT]).as_py().values()
    if least == most == 1:
        return change.drop_columns(WEIGHT), None
    names = change.column_names[:-1]
    if consolidates and least < 0 < most:  # so that a row that stays is not written again
        plain = [f"c{index}" for index in range(len(names))]
        groups = change.rename_columns([*plain, WEIGHT]).group_by(plain, use_threads=False)
        totals = groups.aggregate([(WEIGHT, "sum")]).select([*plain, f"{WEIGHT}_sum"])
        change = totals.rename_columns([*names, WEIGHT])
    weights, rows = change[WEIGHT].to_numpy(), change.drop_columns(WEIGHT)
    come, go = (
        rows.take(np.repeat(np.arange(len(rows)), np.maximum(w, 0))) for w in (weights, -weights)
    )
    return come, go if len(go) else None


def distributed(
    change: DataFrame, is_append_only: bool, state: DataFrame | None
) -> DistributedChanges:
    def copies(sign: int) -> DataFrame:
        rows = change.where(f"{WEIGHT} * {sign} > 0")
        rows = rows.selectExpr("*", f"explode(sequence(1L, abs({WEIGHT}))) AS _gapless_copy")
        return rows.drop(WEIGHT, "_gapless_copy")

    return DistributedChanges(copies(1), None if is_append_only else copies(-1), state)
