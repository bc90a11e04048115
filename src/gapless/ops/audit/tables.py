"""Compares a read model with its query, computed afresh from its logs by a plain batch job."""

from contextlib import ExitStack
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gapless.errors import GaplessError, Rejected, counted
from gapless.ops.audit import state
from gapless.ops.audit.foreign import doubts
from gapless.ops.audit.report import EXAMPLES, ModelAudit, StateEntry
from gapless.ops.audit.rounding import agree
from gapless.ops.audit.table_rows import TableRows, table_rows
from gapless.projector.generation_start import check_fingerprint, outline
from gapless.projector.inputs.kinds import input_named, inputs_of
from gapless.projector.lost_rows import spelled
from gapless.projector.recomputer import logs_at
from gapless.schema.types import quote
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import foreign_offsets
from gapless.tables.models.models import Generation
from gapless.tables.models.rewinds import lost_position
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.plan import storable
from gapless.tables.spark import frames, session

_STATE_TYPES = pa.schema({"key": pa.string(), "state": pa.string()})
_SHOWN_STATE = 500


def audit_table(project: ProjectContext, spark: SparkSession, definition: Definition) -> ModelAudit:
    """A rebuild drops the state that it replaces, so an audit that meets one begins again."""
    while True:
        before = project.models.get(definition.name)
        try:
            found = _audit(project, spark, definition)
            if not found.differs or project.models.is_current(before):
                return found
        except GaplessError:
            if project.models.is_current(before):
                raise


def _audit(project: ProjectContext, spark: SparkSession, definition: Definition) -> ModelAudit:
    models, name, url = project.models, definition.name, project.models_url
    types = outline(project, spark, definition)[1].rows.schema
    with session.translating(), ExitStack() as stack:
        with models.database.snapshot():  # rows, state, cursors and quarantine of one commit
            live = models.get(name)
            check_fingerprint(definition, live)
            if fault := _fault(project, live):
                return ModelAudit(name, fault=fault)
            listed = [id for id, *_ in models.quarantine(live).summary()]
            saved = None
            if models.database.rows(f"SELECT 1 FROM {live.state_table} LIMIT 1"):
                saved = stack.enter_context(
                    table_rows(spark, url, models.state(live), _STATE_TYPES)
                )
            table = stack.enter_context(table_rows(spark, url, models.table(live), types))
        for each in inputs_of(project, definition):
            if cause := each.missing_history(live.cursors.get(each.name, {}), by_key=True):
                reason = f"Kafka lacks records that it has applied. {cause}"
                return ModelAudit(name, unverifiable=reason)
        logs = stack.enter_context(logs_at(project, spark, definition, live.cursors, listed))
        missing, unexpected = _compare(storable(definition.plan.answer(logs)), table.rows)
        try:
            wrong, entries = _compare_state(project, definition, live, logs, saved)
        except Rejected as error:  # the query has just run over the same events
            return ModelAudit(name, fault=f"Its saved state cannot be read. {error}")
    if (missing[0] or unexpected[0] or wrong) and not table.unfit:
        for doubt in doubts(project, spark, definition, live, len(listed)):
            return ModelAudit(name, unverifiable=doubt)
    return ModelAudit(
        name,
        events=live.events,
        rows=table.count,
        quarantined=len(listed),
        missing=missing[0],
        unexpected=unexpected[0] + table.unfit,
        missing_rows=missing[1],
        unexpected_rows=(table.unfit_rows + unexpected[1])[:EXAMPLES],
        fault=f"Its saved state is wrong for {counted(wrong, 'key')}." if wrong else None,
        wrong_state=wrong,
        wrong_state_entries=entries,
    )


def _fault(project: ProjectContext, live: Generation) -> str | None:
    if position := lost_position(project, live):
        return f"It has an event at {position} that is not the store's."
    return project.models.damage(live)


def _compare_state(
    project: ProjectContext,
    definition: Definition,
    live: Generation,
    logs: dict[str, DataFrame],
    saved: TableRows | None,
) -> tuple[int, list[StateEntry]]:
    """Return how many entries of saved state differ, with examples."""
    log = definition.plan.logs[0]
    events, is_compacted = logs[log], input_named(project, log).is_compacted()
    clock = max((at.clock for at in foreign_offsets(live.cursors.get(log, {})).values()), default=0)
    rows = saved.rows if saved else events.limit(0).selectExpr("'' AS a", "'' AS b")
    rows = rows.toDF("key", "state")
    with session.translating(), ExitStack() as stack:
        if definition.is_recomputed:
            found = state.unequal(rows, None)
        else:
            context = state.Context(stack, is_compacted, clock)
            found = state.differences(definition.plan, events, rows, context)
        found = stack.enter_context(frames.pinned(found))
        count, shown = found.count(), (f"left({side}, {_SHOWN_STATE})" for side in found.columns)
        first = found.orderBy("key").selectExpr(*shown).limit(EXAMPLES)
        examples = first.collect() if count else []
    return count + (saved.unfit if saved else 0), [StateEntry(*row) for row in examples]


def _compare(expected: DataFrame, actual: DataFrame) -> list[tuple[int, list[dict[str, Any]]]]:
    """Return how many rows each side has that the other lacks, with examples."""
    names, columns = expected.columns, actual.columns
    floats = [c for c, kind in actual.dtypes if kind in ("float", "double")]
    sides = expected.toDF(*columns).selectExpr("*", "1 AS side")
    sides = sides.union(actual.selectExpr("*", "-1 AS side"))
    surplus = sides.groupBy(*columns).sum("side").withColumnRenamed("sum(side)", "surplus")
    surplus = surplus.where("surplus != 0")
    if floats:
        surplus = _without_rounding(surplus, [c for c in columns if c not in floats], floats)
    shown = [f"{column} AS {quote(name)}" for column, name in zip(columns, names, strict=True)]
    with frames.pinned(surplus) as surplus:
        totals = ("sum(greatest(surplus, 0))", "sum(greatest(-surplus, 0))")
        found = []
        for count, sign in zip(surplus.selectExpr(*totals).collect()[0], "><", strict=True):
            rows = surplus.where(f"surplus {sign} 0").orderBy(*columns).selectExpr(*shown)
            examples = rows.limit(EXAMPLES).toArrow().to_pylist() if count else []
            found.append((count or 0, [{k: spelled(v) for k, v in e.items()} for e in examples]))
        return found


def _without_rounding(surplus: DataFrame, exact: list[str], floats: list[str]) -> DataFrame:
    """Drop rows that pair up, in sorted order, with a row that differs only by rounding."""
    keys = ", ".join([*exact, "sign(surplus)"])
    copies = surplus.selectExpr("*", "explode(sequence(1L, abs(surplus))) AS copy").selectExpr(
        *exact,
        *floats,
        "cast(sign(surplus) AS bigint) AS surplus",
        f"row_number() OVER (PARTITION BY {keys} ORDER BY {', '.join(floats)}) AS pair",
    )
    pair = f"OVER (PARTITION BY {', '.join([*exact, 'pair'])})"
    tests = [f"count(*) {pair} = 2"]
    for column in floats:
        low, high = f"min({column}) {pair}", f"max({column}) {pair}"
        tests.append(f"count({column}) {pair} != 1 AND {agree(low, high, 'double')}")
    return copies.selectExpr("*", f"{' AND '.join(tests)} AS agrees").where("NOT agrees")
