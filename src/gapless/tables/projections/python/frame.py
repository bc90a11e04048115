"""A DataFrame function gives a query, and a SQL query over its rows merges them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapless.errors import InvalidInput, did_you_mean
from gapless.schema import code
from gapless.schema.catalog import described
from gapless.schema.decoding import text
from gapless.schema.types import META_COLUMNS, Scalar, quote
from gapless.tables.changes import EXACT_JSON, Relation
from gapless.tables.projections.python.decorators import FrameDeclaration
from gapless.tables.projections.query_plan import QueryPlan
from gapless.tables.projections.sql.planner import SqlPlan, make_plan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from gapless.tables.operators.graph import Graph

ROWS = "function_rows"
_CLOCK = re.compile(r"\b(current_date|current_timestamp|localtimestamp|now|curdate)\(")


@dataclass(frozen=True)
class FramePlan(QueryPlan):
    root: Path
    function: Callable[..., Any]
    spec: FrameDeclaration
    types: frozenset[str] | None
    columns: Mapping[str, Sequence[str]]
    """For each log, the payload's columns that the function gets, as the fingerprint has them."""

    def query(self, views: Mapping[str, DataFrame]) -> DataFrame:
        return self._merged(self._rows(views), SqlPlan.query)

    def batch_query(self, views: Mapping[str, DataFrame]) -> DataFrame:
        return self._merged(self._rows(views), SqlPlan.batch_query)

    def graph(
        self, spark: SparkSession, inputs: Mapping[str, Relation], *, is_quick: bool = True
    ) -> Graph:
        from gapless.tables.operators.builder import Builder
        from gapless.tables.spark.catalyst import optimizer

        rows, name = self._rows(self.placeholders(spark, inputs)), self.function.__name__
        if not optimizer.is_deterministic(rows) or _CLOCK.search(optimizer.described(rows)):
            raise InvalidInput(
                f"{name}() uses chance or the clock, so a rebuild would give other rows. "
                "Put that value in the event, or use _time."
            )
        builder, [view, *others] = Builder(spark, self.views, inputs, is_quick), self.views
        is_hidden = not optimizer.has_placeholders(rows) and not others
        if is_hidden := is_hidden and not (view.is_table or view.is_latest):
            rows = builder.opaque(
                ROWS, view, lambda events: self._rows({view.name: events}), rows.schema
            )
        graph = builder.graph(self._merged(rows, SqlPlan.query))
        graph.keeps_plans, graph.samples = not is_hidden, _plain_names(rows)
        return graph

    def _rows(self, views: Mapping[str, DataFrame]) -> DataFrame:
        from pyspark import cloudpickle
        from pyspark.sql import DataFrame

        for module in code.modules(self.root).values():  # so that the function's UDFs can travel
            cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]
        given, sources = [], {view.name: view.source for view in self.views}
        for index, name in enumerate((self.spec.log, *self.spec.others)):
            rows = of_types(views[name], None if index else self.types)
            if (columns := self.columns.get(sources[name])) is not None:
                rows = rows.select(*map(quote, [*columns, *META_COLUMNS]))
            given.append(rows)
        try:
            rows = self.function(*given)
            if not isinstance(rows, DataFrame):
                raise TypeError(f"it returned {type(rows).__name__}, and not a DataFrame")
        except Exception as error:
            if type(error).__module__.startswith(("pyspark", "py4j")):
                raise
            raise InvalidInput(f"{self.function.__name__}() failed: {described(error)}") from error
        return rows

    def _merged(
        self, rows: DataFrame, run: Callable[[SqlPlan, Mapping[str, DataFrame]], DataFrame]
    ) -> DataFrame:
        spec, plain = self.spec, _plain_names(rows)
        if spec.merge == "append":
            return rows

        def column(name: str) -> str:
            if name not in plain:
                raise InvalidInput(
                    f"{self.function.__name__}() must return a column {name!r}. "
                    + did_you_mean(name, plain)
                )
            return plain[name]

        having = ""
        if isinstance(spec.merge, Mapping):
            values = {name: f"{total}({column(name)})" for name, total in spec.merge.items()}
        else:
            rank = f"struct({', '.join(map(column, spec.by))})"
            others = (name for name in plain if name not in (*spec.key, spec.deleted))
            values = {name: f"max_by({plain[name]}, {rank})" for name in others}
            if spec.deleted:
                having = f"HAVING max_by({column(spec.deleted)}, {rank}) IS NOT TRUE"
        selected = {name: column(name) for name in spec.key} | values
        query = (
            f"SELECT {', '.join(f'{value} AS {quote(name)}' for name, value in selected.items())} "
            f"FROM {ROWS} {'GROUP BY ' * bool(spec.key)}{', '.join(map(column, spec.key))} {having}"
        )
        # The plan breaks ties by these two. Rows may not have them, so their content decides.
        content = f"xxhash64(to_json(struct(*), {EXACT_JSON}))" if spec.merge == "latest" else "0L"
        ranked = rows.toDF(*plain.values())
        ranked = ranked.selectExpr("*", "0L AS _partition", f"{content} AS _position")
        plan = make_plan(query, lambda _: dict.fromkeys(plain.values(), Scalar.STRING))
        return run(plan, {ROWS: ranked})


def of_types(events: DataFrame, types: frozenset[str] | None) -> DataFrame:
    if types is None:
        return events
    return events.where(f"_type IN ({', '.join(map(text, sorted(types)))})")


def _plain_names(rows: DataFrame) -> dict[str, str]:
    return {name: f"_gapless_column_{index}" for index, name in enumerate(rows.columns)}
