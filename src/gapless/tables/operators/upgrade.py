"""Upgrades the state that release 0.1 saved, since a foreign topic may have lost its history.

Only an aggregation's differs. A group's entry had the digest of its key, and a JSON object with the
partials and a sample: the columns that GROUP BY reads, from any one of its events. A distinct
value's entry had that digest followed by its own, which cannot be computed again and so stays.
"""

import re

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from gapless.schema.decoding import text
from gapless.schema.types import quote
from gapless.tables.changes import DIGEST_JSON
from gapless.tables.models.state import SavedState
from gapless.tables.operators.aggregate import Aggregate
from gapless.tables.operators.dedupe import Dedupe
from gapless.tables.operators.distinct import Distinct
from gapless.tables.operators.graph import Graph
from gapless.tables.operators.latest import Latest
from gapless.tables.spark.catalyst.expressions import WEIGHT

IS_OLD = "^([0-9a-f]{32}){1,2}$"
"""Matches the keys of an aggregation's entries in release 0.1."""


def aggregation_of(graph: Graph) -> Aggregate | None:
    return next((each for each in graph.operators if isinstance(each, Aggregate)), None)


def is_possible(graph: Graph) -> bool:
    """Spark may have planned the query so that the old partials do not fit. Then it is refilled."""
    if not all(
        isinstance(each, Aggregate | Distinct | Dedupe | Latest) for each in graph.operators
    ):
        return False
    if (aggregate := aggregation_of(graph)) is None:
        return not any(isinstance(each, Latest) and each.keeps_rows for each in graph.operators)
    is_named = all(each.name.startswith("_gapless_") for each in aggregate.measures)
    return is_named and (graph.samples is None or graph.relation.key is not None)


def upgraded(graph: Graph, entries: DataFrame) -> DataFrame:
    """The entries in today's form. Each distinct value's group must be among them."""
    if (aggregate := aggregation_of(graph)) is None:
        return entries
    old = entries.where(f"key RLIKE '{IS_OLD}'")
    groups = _groups(graph, aggregate, old.where("length(key) = 32"))
    partials = StructType([StructField(each.name, each.type) for each in aggregate.saved])
    groups = groups.selectExpr("*", f"{_parsed(f'{WEIGHT}.state', partials)} AS old")
    groups = groups.selectExpr(
        f"{WEIGHT}.key AS was", f"{aggregate.entry} AS key", f"{aggregate.encoded('old.')} AS state"
    )
    result = entries.where(f"key NOT RLIKE '{IS_OLD}'").union(groups.select("key", "state"))
    if distinct := next((each for each in graph.operators if isinstance(each, Distinct)), None):
        values = old.where("length(key) = 64").selectExpr("left(key, 32) AS was", "key AS value")
        key = f"concat('{distinct.prefix}', right(key, 32), right(value, 32))"
        result = result.union(values.join(groups, "was").selectExpr(key, "''"))
    return result


def rewrite(graph: Graph, state: SavedState, size: int) -> None:
    """Upgrade an aggregation's entries, so many at a time, inside the caller's transaction."""
    last, group = "", dict[str, str]()
    while page := state.after(last, size):
        last = max(page)
        if old := {key: text for key, text in page.items() if re.search(IS_OLD, key)}:
            entries = group | old
            frame = graph.spark.createDataFrame(
                pa.table({"key": [*entries], "state": [*entries.values()]})
            )
            new = upgraded(graph, frame).toArrow().to_pydict().values()
            state.save({**dict.fromkeys(old), **dict(zip(*new, strict=True))})
            group = dict(
                [(k, v) for k, v in entries.items() if len(k) == 32][-1:]
            )  # its values follow


def _groups(graph: Graph, aggregate: Aggregate, old: DataFrame) -> DataFrame:
    """Each group's columns, computed from its sample, and its old entry in place of a weight."""
    [branch] = aggregate.inputs[0].branches
    if graph.samples is None:
        columns = [(each.name, each.type) for each in branch.steps[0].columns]
        steps = [step for step in branch.steps[1:] if step.kind != "filter"]
    else:
        names = (graph.samples[name] for name in graph.relation.key or ())
        columns, steps = list(zip(names, (each.type for each in aggregate.groups), strict=True)), []
    sample = StructType([StructField(*each) for each in columns])
    rows = old.selectExpr(
        f"{_parsed('state', sample)} AS sample", f"struct(key, state) AS {WEIGHT}"
    )
    rows = rows.selectExpr(
        *(f"sample.{quote(n)} AS c{i}" for i, n in enumerate(sample.names)), WEIGHT
    )
    for step in steps:
        rows = step.apply(rows)
    return rows


def _parsed(json: str, schema: StructType) -> str:
    return f"from_json({json}, {text(schema.json())}, {DIGEST_JSON})" if len(schema) else "NULL"
