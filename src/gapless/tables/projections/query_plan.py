"""The plan of any Spark query, whether SQL or a DataFrame function gives it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gapless.tables.changes import Relation
from gapless.tables.projections.plan import Plan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from gapless.tables.operators.graph import Graph


@dataclass(frozen=True)
class QueryPlan(Plan):
    is_recomputed: bool

    @abstractmethod
    def query(self, views: Mapping[str, DataFrame]) -> DataFrame:
        """The query over these rows of its views."""

    def batch_query(self, views: Mapping[str, DataFrame]) -> DataFrame:
        return self.query(views)

    def answer(self, inputs: Mapping[str, DataFrame]) -> DataFrame:
        from gapless.tables.spark.catalyst import optimizer

        views = {view.name: view.rows(inputs[view.source]) for view in self.views}
        optimizer.make_exact(spark := next(iter(views.values())).sparkSession)
        if not self.is_recomputed:
            relations = {name: Relation(rows.schema) for name, rows in inputs.items()}
            query = self.batch_query(self.placeholders(spark, relations))
            if optimizer.has_ties(query):
                return optimizer.answer(query, views)
        return self.batch_query(views)

    def graph(
        self, spark: SparkSession, inputs: Mapping[str, Relation], *, is_quick: bool = True
    ) -> Graph:
        """Without `is_quick`, the general rule keeps every operator."""
        from gapless.tables.operators.builder import Builder

        query = self.query(self.placeholders(spark, inputs))
        return Builder(spark, self.views, inputs, is_quick).graph(query)

    def placeholders(
        self, spark: SparkSession, inputs: Mapping[str, Relation]
    ) -> dict[str, DataFrame]:
        from gapless.tables.spark.catalyst.optimizer import placeholder

        return {v.name: placeholder(spark, v.name, inputs[v.source].schema) for v in self.views}
