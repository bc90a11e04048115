"""Says which joined row has failed, and finds the events that it came from."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.functions import lit
from pyspark.sql.types import AtomicType

from gapless.errors import InvalidInput
from gapless.projector.inputs.kinds import input_named
from gapless.schema.types import quote
from gapless.tables.context import ProjectContext
from gapless.tables.models.models import Generation
from gapless.tables.operators.failures import Row, RowRejected
from gapless.tables.projections.definitions import Definition

_SHOWN_EVENTS, _SHOWN_CHARACTERS = 3, 300


def explain_row(
    project: ProjectContext,
    spark: SparkSession,
    definition: Definition,
    generation: Generation,
    error: RowRejected,
) -> str:
    """Saved rows do not name their events, so these are found by the values that they gave."""
    rows, events = error.rows(), []
    for log, values in (
        part for row in rows for part in _parts(row) if part[0] in definition.decoders
    ):
        try:
            applied = input_named(project, log).events(spark, generation.cursors.get(log, {}))
        except InvalidInput:  # there is no store to read
            continue
        decoded = definition.decoders[log].decode(applied)
        tests = (decoded[quote(name)].eqNullSafe(lit(value)) for name, value in values.items())
        found = decoded.where(reduce(lambda a, b: a & b, tests)).orderBy(-decoded["_position"])
        newest = found.select("_partition", "_position", "_stream").take(_SHOWN_EVENTS)
        events += [f"{log}:{p}:{at} of stream {stream[:40]!r}" for p, at, stream in newest]
    shown = " and ".join(map(_shown, rows))
    text = f"The joined row is {shown}. " if rows else ""
    behind = f"Earlier events with its values: {', '.join(events)}. " if events else ""
    return f"{text}{behind}An event that corrects any part of the row ends the hold."


def _parts(row: Row) -> Iterator[tuple[str, dict[str, Any]]]:
    """The row's values by the input that they came from. A self-join has two of one name."""
    parts: list[tuple[str, dict[str, Any]]] = []
    for column, value in row:
        if column.origin and isinstance(column.type, AtomicType):
            source, name = column.origin
            if not (own := next((p for s, p in parts if s == source and name not in p), None)):
                parts.append((source, own := {}))
            own[name] = value
    return iter(parts)


def _shown(row: Row) -> str:
    values = (f"{c.name} = {repr(value) if isinstance(value, str) else value}" for c, value in row)
    return f"({', '.join(values)[:_SHOWN_CHARACTERS]})"
