"""Compares a read model with its query, computed afresh from its logs by a plain batch job."""

from contextlib import ExitStack
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gapless.errors import GaplessError, Rejected, counted
from gapless.ops.audit import rounding, state
from gapless.ops.audit.foreign import doubts
from gapless.ops.audit.report import EXAMPLES, ModelAudit, StateEntry
from gapless.ops.audit.table_rows import TableRows, table_rows
from gapless.projector.alignment import is_in_step
from gapless.projector.answers import Recomputation, as_input, logs_at
from gapless.projector.generation_start import check_fingerprint, fits, outline
from gapless.projector.group import Graphs
from gapless.projector.inputs.kinds import input_named
from gapless.projector.lost_rows import spelled
from gapless.schema.types import quote
from gapless.tables.changes import storable
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import foreign_offsets
from gapless.tables.models.models import Generation
from gapless.tables.models.rewinds import lost_position
from gapless.tables.operators import upgrade
from gapless.tables.projections.definitions import Definition
from gapless.tables.spark import frames, session
from gapless.tables.spark.catalyst.expressions import WEIGHT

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
    graphs = Graphs(spark)
    types = outline(project, graphs, definition)[1].rows.schema
    parents = {} if definition.is_recomputed else definition.parents
    with session.translating(), ExitStack() as stack:
        with models.database.snapshot():  # rows, state, cursors and quarantine of one commit
            live = models.get(name)
            check_fingerprint(definition, live)
            if fault := _fault(project, live):
                return ModelAudit(name, fault=fault)
            below, recomputation = models.find_all(list(parents)), Recomputation(models, definition)
            if waiting := _waiting(graphs, definition, below | {name: live}, recomputation):
                return ModelAudit(name, unverifiable=waiting)
            listed, saved, tables = models.quarantine(live).listed(), None, {}
            if models.database.rows(f"SELECT 1 FROM {live.state_table} LIMIT 1"):
                saved = stack.enter_context(
                    table_rows(spark, url, models.state(live), _STATE_TYPES)
                )
            table = stack.enter_context(table_rows(spark, url, models.table(live), types))
            for parent, graph in ((n, graphs.of(each)) for n, each in parents.items()):
                models.require_undamaged(below[parent])
                rows = table_rows(spark, url, models.table(below[parent]), graph.no_rows.schema)
                tables[parent] = as_input(stack.enter_context(rows).rows, graph.relation.schema)
        for log in definition.logs if definition.is_recomputed else definition.plan.logs:
            if cause := input_named(project, log).missing_history(
                live.cursors.get(log, {}), by_key=True
            ):
                reason = f"Kafka lacks records that it has applied. {cause}"
                return ModelAudit(name, unverifiable=reason)
        if definition.is_recomputed:
            logs, answer = (
                {},
                stack.enter_context(recomputation.answer(project, spark, live.cursors)),
            )
        else:
            logs = stack.enter_context(logs_at(project, spark, definition, live.cursors, listed))
            answer = definition.plan.answer(logs | tables)
        missing, unexpected = _compare(storable(answer), table.rows)
        try:
            wrong, entries = _compare_state(
                project, graphs, definition, live, (logs, tables), saved
            )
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


def _waiting(
    graphs: Graphs, definition: Definition, found: dict[str, Generation], now: Recomputation
) -> str | None:
    """Why the table is due to be filled again, and so cannot be compared yet."""
    live, fix = found[definition.name], "`gapless run` fills it again."
    if definition.is_recomputed:
        is_due = live.layout != now.layout and live.cursors
        return f"A table below it has set other events aside since. {fix}" if is_due else None
    if not is_in_step(definition, found):
        return f"It lacks changes of a table that it reads. {fix}"
    return None if fits(graphs.of(definition), live) else f"Spark plans it otherwise now. {fix}"


def _compare_state(
    project: ProjectContext,
    graphs: Graphs,
    definition: Definition,
    live: Generation,
    inputs: tuple[dict[str, DataFrame], dict[str, DataFrame]],
    saved: TableRows | None,
) -> tuple[int, list[StateEntry]]:
    """Return how many entries of saved state differ, with examples."""
    rows = (saved.rows if saved else graphs.spark.sql("SELECT '', '' LIMIT 0")).toDF("key", "state")
    with session.translating(), ExitStack() as stack:
        if definition.is_recomputed:
            found = state.unequal(rows, None)
        else:
            logs, graph = definition.plan.logs, graphs.of(definition)
            compacted = frozenset(log for log in logs if input_named(project, log).is_compacted())
            offsets = {log: foreign_offsets(live.cursors.get(log, {})).values() for log in logs}
            clocks = {log: max((at.clock for at in offsets[log]), default=0) for log in logs}
            size = live.events + (saved.count if saved else 0)
            rows = rows if live.layout else upgrade.upgraded(graph, rows)
            found = state.differences(
                graph, rows, state.Context(stack, *inputs, size, compacted, clocks)
            )
        found = stack.enter_context(frames.pinned(found))
        count, shown = found.count(), (f"left({side}, {_SHOWN_STATE})" for side in found.columns)
        first = found.orderBy("key").selectExpr(*shown).limit(EXAMPLES)
        examples = first.collect() if count else []
    return count + (saved.unfit if saved else 0), [StateEntry(*row) for row in examples]


def _compare(expected: DataFrame, actual: DataFrame) -> list[tuple[int, list[dict[str, Any]]]]:
    """Return how many rows each side has that the other lacks, with examples."""
    names, columns = expected.columns, actual.columns
    sides = (each.toDF(*columns).selectExpr("*", f"1L AS {WEIGHT}") for each in (expected, actual))
    shown = [f"{column} AS {quote(name)}" for column, name in zip(columns, names, strict=True)]
    with frames.pinned(rounding.surplus(*sides)) as surplus:
        totals = ("sum(greatest(surplus, 0))", "sum(greatest(-surplus, 0))")
        found = []
        for count, sign in zip(surplus.selectExpr(*totals).collect()[0], "><", strict=True):
            rows = surplus.where(f"surplus {sign} 0").orderBy(*columns).selectExpr(*shown)
            examples = rows.limit(EXAMPLES).toArrow().to_pylist() if count else []
            found.append((count or 0, [{k: spelled(v) for k, v in e.items()} for e in examples]))
        return found
