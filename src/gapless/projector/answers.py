"""A projection's whole table as one plain batch job, for recomputing it and for the audit."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from gapless.errors import GaplessError
from gapless.projector.group import no_events
from gapless.projector.inputs.kinds import input_named
from gapless.schema.decoding import PROBLEM
from gapless.schema.fingerprints import digest
from gapless.schema.types import quote
from gapless.tables.changes import restored, storable
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursors
from gapless.tables.models.models import Models
from gapless.tables.projections.definitions import Definition
from gapless.tables.spark import frames, session

Listed = Collection[tuple[str, str]]
"""Events that a table lacks on purpose, each as its log and its id."""


@contextmanager
def logs_at(
    project: ProjectContext,
    spark: SparkSession,
    definition: Definition,
    cursors: Cursors,
    without: Listed = (),
) -> Iterator[dict[str, DataFrame]]:
    """Yield the decoded events of each log that it reads itself, up to these cursors."""
    with session.translating(), ExitStack() as stack:
        logs = {}
        for log, decoder in definition.decoders.items():
            source, at = input_named(project, log), cursors.get(log, {})
            if ids := [id for of, id in without if of == log]:
                kept = frames.matching(source.events(spark, at), pa.table({"id": ids}), "anti")
                decoded = decoder.decode(kept)
            else:
                decoded = source.events(spark, at, decoder)
            decoded = stack.enter_context(frames.pinned(decoded))
            bad = decoded.select("_partition", "_position", PROBLEM).dropna().orderBy("_position")
            for partition, position, problem in bad.limit(1).collect():
                raise GaplessError(
                    f"Event {partition}:{position} of {log} cannot be read. {problem} "
                    "Change the log's schema to fit it."
                )
            logs[log] = decoded.select(*map(quote, decoded.columns[:-1]))
        yield logs


class Recomputation:
    """The answer from the logs alone. Each table below leaves out what it has set aside."""

    def __init__(self, models: Models, definition: Definition, *, with_own: bool = False) -> None:
        """`with_own` leaves out what the table itself has set aside too."""
        self._definition = definition
        below = models.find_all([d.name for d in definition.lineage[: None if with_own else -1]])
        self._listed = {name: sorted(models.quarantine(g).listed()) for name, g in below.items()}
        self.layout = digest(*self._listed.items()) if any(self._listed.values()) else ""
        """It changes when the same cursors could give another answer."""

    @contextmanager
    def answer(
        self, project: ProjectContext, spark: SparkSession, cursors: Cursors
    ) -> Iterator[DataFrame]:
        with session.translating(), ExitStack() as stack:

            def logs_of(each: Definition) -> dict[str, DataFrame]:
                without = self._listed.get(each.name, ())
                return stack.enter_context(logs_at(project, spark, each, cursors, without))

            yield _answer(self._definition, logs_of)


def answer_without_events(spark: SparkSession, definition: Definition) -> DataFrame:
    return _answer(definition, lambda each: no_events(spark, each))


def as_input(stored: DataFrame, schema: StructType) -> DataFrame:
    """A table's rows, with the types and names of its query's columns."""
    pairs = zip(stored.columns, schema, strict=True)
    return stored.selectExpr(
        *(f"{restored(quote(c), f.dataType)} AS {quote(f.name)}" for c, f in pairs)
    )


def _answer(
    definition: Definition, logs_of: Callable[[Definition], dict[str, DataFrame]]
) -> DataFrame:
    tables: dict[str, DataFrame] = {}
    for each in definition.lineage:
        rows = each.plan.answer(logs_of(each) | {name: tables[name] for name in each.parents})
        if each is not definition:
            tables[each.name] = as_input(storable(rows), rows.schema.toNullable())
    return rows
