"""Where a batch's rows are between two Spark jobs: on the driver as Arrow, or on the executors."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import expr
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from gapless.tables.changes import NO_STATE, State
from gapless.tables.operators.base import (
    ENTRY,
    IS_WRITTEN,
    KEY,
    STATE,
    Column,
    Rows,
    WithState,
    change_schema,
)
from gapless.tables.spark import frames
from gapless.tables.spark.catalyst.expressions import WEIGHT
from gapless.tables.spark.catalyst.prepared import Prepared, arrow_schema, from_arrow

_ONE_TASK_BYTES = 64_000_000
_ROWS_PER_GROUP = 50_000

Plans = dict[Hashable, Prepared]


class OnDriver:
    def __init__(self, spark: SparkSession, plans: Plans | None, state: State) -> None:
        self._spark, self._plans, self._state = spark, plans, state
        self.written: dict[str, str | None] = {}

    def run(
        self, name: Hashable, function: Callable[..., DataFrame], *inputs: Rows | DataFrame
    ) -> Rows:
        small = [r for r in inputs if isinstance(r, Rows) and r.data.nbytes <= _ONE_TASK_BYTES]
        if name is not None and self._plans is not None and len(small) == len(inputs):
            schemas = [each.schema for each in small]
            # A plan reads its input by position, and a large batch has fewer columns than a small.
            key = (name, *(each.json() for each in schemas))
            if (plan := self._plans.get(key)) is None:
                plan = self._plans[key] = Prepared(self._spark, function, schemas)
            table, schema = plan(*(each.data for each in small)), plan.schema
        else:
            frame = function(*(as_frame(self._spark, each) for each in inputs))
            schema = frame.schema.toNullable()
            table = frame.toArrow().cast(arrow_schema(schema))
        return Rows(table, schema, table.num_rows)

    def with_state(self, function: WithState, rows: Rows) -> Rows:
        table = function(self._state, rows.data)
        return Rows(table, _schema_of(table, rows.schema), table.num_rows)

    def union(self, parts: Sequence[Rows]) -> Rows:
        table = pa.concat_tables(each.data for each in parts)
        return Rows(table, parts[0].schema, table.num_rows)

    def pick(self, rows: Rows, places: Sequence[int], names: Sequence[str]) -> Rows:
        table = rows.data.select([*places, WEIGHT]).rename_columns([*names, WEIGHT])
        return Rows(table, _picked(rows.schema, places, names), rows.count)

    def save(self, rows: Rows) -> None:
        written = rows.data.select([ENTRY, STATE]).filter(rows.data[IS_WRITTEN])
        self.written.update(zip(*(each.to_pylist() for each in written.columns), strict=True))

    def change(self, rows: Rows, columns: Sequence[Column]) -> Rows:
        schema = change_schema(columns)
        table = rows.data.select(schema.names).filter(pc.not_equal(rows.data[WEIGHT], 0))
        return Rows(table, schema, table.num_rows)


class OnExecutors:
    """Each result is pinned until `stack` closes, and executors look up their own keys' state."""

    def __init__(self, spark: SparkSession, stack: ExitStack, state: State) -> None:
        self._spark, self._stack, self._state = spark, stack, state
        self.written = spark.sql(f"SELECT '' AS {ENTRY}, '' AS {STATE} LIMIT 0")

    def run(
        self, name: Hashable, function: Callable[..., DataFrame], *inputs: Rows | DataFrame
    ) -> Rows:
        return self._pinned(function(*(as_frame(self._spark, each) for each in inputs)))

    def with_state(self, function: WithState, rows: Rows) -> Rows:
        nothing = arrow_schema(rows.schema).empty_table()
        schema = _schema_of(function(NO_STATE, nothing), rows.schema)
        groups = rows.count // _ROWS_PER_GROUP + self._spark.sparkContext.defaultParallelism
        grouped = rows.data.groupBy(expr(f"pmod(xxhash64({KEY}), {groups})"))
        state, kinds = self._state, (nothing.schema, arrow_schema(schema))
        work = partial(_in_group, function, state, *kinds)
        return self._pinned(grouped.applyInArrow(lambda table: work(table), schema))

    def union(self, parts: Sequence[Rows]) -> Rows:
        frame = reduce(lambda first, second: first.union(second), (each.data for each in parts))
        return Rows(frame, parts[0].schema, sum(each.count for each in parts))

    def pick(self, rows: Rows, places: Sequence[int], names: Sequence[str]) -> Rows:
        frame = rows.data.select(*(f"c{at}" for at in places), WEIGHT).toDF(*names, WEIGHT)
        return Rows(frame, _picked(rows.schema, places, names), rows.count)

    def save(self, rows: Rows) -> None:
        self.written = self.written.union(rows.data.where(IS_WRITTEN).select(ENTRY, STATE))

    def change(self, rows: Rows, columns: Sequence[Column]) -> Rows:
        schema = change_schema(columns)
        return Rows(rows.data.where(f"{WEIGHT} != 0").select(*schema.names), schema, rows.count)

    def _pinned(self, frame: DataFrame) -> Rows:
        fixed = self._stack.enter_context(frames.pinned(frame, eager=True))
        return Rows(fixed, fixed.schema.toNullable(), fixed.count())


def as_frame(spark: SparkSession, rows: Rows | DataFrame) -> DataFrame:
    data = rows.data if isinstance(rows, Rows) else rows
    return from_arrow(spark, data, rows.schema) if isinstance(data, pa.Table) else data


def _picked(schema: StructType, places: Sequence[int], names: Sequence[str]) -> StructType:
    kinds = (schema[at].dataType for at in places)
    return StructType([*map(StructField, names, kinds), schema[WEIGHT]])


def _in_group(
    function: WithState, state: State, given: pa.Schema, wanted: pa.Schema, table: pa.Table
) -> pa.Table:
    return function(state, table.cast(given)).cast(wanted)


def _schema_of(table: pa.Table, before: StructType) -> StructType:
    known = {each.name: each.dataType for each in before}
    fields = (
        StructField(f.name, known.get(f.name) or from_arrow_type(f.type)) for f in table.schema
    )
    return StructType(list(fields))
