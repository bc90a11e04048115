"""The plans that need nothing but the query itself."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gapless.schema.types import quote
from gapless.tables.projections.plan import Changes, DistributedChanges, StateLookup, storable
from gapless.tables.projections.sql.refusals import require_distinct_names
from gapless.tables.projections.sql.sums import order_independent

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_EXCLUDED_RULES = "spark.sql.optimizer.excludedRules"
# This rule averages short decimals as doubles, which rounds some exact halves the wrong way.
_INEXACT_RULE = "org.apache.spark.sql.catalyst.optimizer.DecimalAggregates"


@dataclass(frozen=True)
class BatchQuery:
    """A query that Spark can run as it stands, over views named after its logs."""

    logs: tuple[str, ...]
    fingerprint: str
    sql: str

    @property
    def key(self) -> tuple[str, ...] | None:
        return None

    @property
    def ordered(self) -> bool:
        return False

    def answer(self, logs: Mapping[str, DataFrame]) -> DataFrame:
        spark = self._session_with(logs)
        frame = spark.sql(self.sql)
        require_distinct_names(frame.columns)
        exact = order_independent(spark, self.sql)
        return frame if exact == self.sql else spark.sql(exact).toDF(*frame.columns)

    def _session_with(self, logs: Mapping[str, DataFrame]) -> SparkSession:
        spark = logs[self.logs[0]].sparkSession
        excluded = spark.conf.get(_EXCLUDED_RULES, None) or ""
        if _INEXACT_RULE not in excluded:
            spark.conf.set(_EXCLUDED_RULES, f"{excluded},{_INEXACT_RULE}".lstrip(","))
        for log in self.logs:
            logs[log].createOrReplaceTempView(quote(log))
        return spark


class RowByRow(BatchQuery):
    """Filter and map: the query over a batch gives exactly the rows to add."""

    def explain(self) -> str:
        return (
            f"Filter and map over log {self.logs[0]!r}: each event that passes adds one row. "
            "No row is ever changed, and no state is kept."
        )

    def step(self, events: DataFrame, look_up_state: StateLookup) -> Changes:
        # Spark reports what was observed in `events` only for an action one step after `sql`.
        return Changes(storable(self.answer({self.logs[0]: events})).select("*").toArrow())

    def distribute(
        self, events: DataFrame, look_up_state: StateLookup
    ) -> AbstractContextManager[DistributedChanges]:
        return nullcontext(DistributedChanges(storable(self.answer({self.logs[0]: events}))))


class Recomputed(BatchQuery):
    """Any deterministic query. Only its `answer` is used."""

    def explain(self) -> str:
        return (
            f"Recomputed: the query runs over all events of {', '.join(map(repr, self.logs))} "
            "and its answer replaces the table. The cost grows with the length of the logs."
        )

    def step(self, events: DataFrame, look_up_state: StateLookup) -> Changes:
        raise TypeError("A recomputed projection has no incremental step. Use its answer.")
