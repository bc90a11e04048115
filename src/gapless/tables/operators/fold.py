"""A Python fold as the end of a graph, so that it can follow `Dedupe` and tables can read it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from gapless.schema import types
from gapless.tables.changes import Changes, Relation, State, storable
from gapless.tables.operators.base import Flow, Operator
from gapless.tables.operators.graph import Given, Graph
from gapless.tables.spark.catalyst.expressions import WEIGHT
from gapless.tables.spark.catalyst.prepared import arrow_schema, from_arrow


class Fold(Protocol):
    @property
    def key(self) -> tuple[str, ...]: ...

    @property
    def columns(self) -> types.Columns: ...

    @property
    def spans_streams(self) -> bool: ...

    def explain(self) -> str: ...

    def step(self, events: DataFrame, saved: State) -> Changes: ...


class FoldGraph(Graph):
    """The graph that it extends gives the events to fold."""

    streams_through = can_distribute = False

    def __init__(
        self,
        plan: Fold,
        spark: SparkSession,
        schema: StructType,
        flow: Flow,
        operators: Sequence[Operator],
        read: Mapping[str, Collection[str]],
    ) -> None:
        super().__init__(spark, schema, flow, operators, read)
        self.plan, self._events, self.notes = plan, schema, [plan.explain()]
        table = StructType.fromDDL(str(types.StructType(plan.columns)))
        assert isinstance(table, StructType)
        self.relation, self.replaces_by_key = Relation(table, plan.key, False), True

    @property
    def is_divisible(self) -> bool:
        return super().is_divisible and not self.plan.spans_streams

    @cached_property
    def no_rows(self) -> pa.Table:
        nothing = self.spark.createDataFrame([], self.relation.schema)
        return arrow_schema(storable(nothing).schema).empty_table()

    def step(self, given: Given, state: State, *, is_first: bool = False) -> Changes:
        events = super().step(given, state)
        if not events.rows.num_rows:
            return Changes(self.no_rows, None, events.state)
        folded = self.plan.step(from_arrow(self.spark, events.rows, self._events), state)
        return replace(folded, state={**events.state, **folded.state})

    def _stored(self, change: DataFrame) -> DataFrame:
        return change.toDF(*self._events.names, WEIGHT)
