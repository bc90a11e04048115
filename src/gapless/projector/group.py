"""Projections that read one another, as one batch goes through them from the lowest up."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gapless.errors import GaplessError, Rejected
from gapless.schema.decoding import PROBLEM
from gapless.tables.changes import Changes, Relation, State
from gapless.tables.models.models import Generation, Models
from gapless.tables.operators.base import Rows
from gapless.tables.operators.graph import Graph, StateDamaged
from gapless.tables.projections.definitions import Definition
from gapless.tables.spark import frames, session
from gapless.tables.spark.catalyst.expressions import WEIGHT

Generations: TypeAlias = Mapping[str, Generation]
"""By name."""


class Graphs:
    """Each definition's graph, which is built once. One thread uses them."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark, self._built = spark, dict[str, Graph]()

    def of(self, definition: Definition) -> Graph:
        if (graph := self._built.get(definition.fingerprint)) is None:
            with session.translating():
                graph = definition.plan.graph(self.spark, self.inputs(definition))
            self._built[definition.fingerprint] = graph
        return graph

    def inputs(self, definition: Definition) -> dict[str, Relation]:
        tables = {name: self.of(each).relation for name, each in definition.parents.items()}
        return tables | {
            n: Relation(e.schema) for n, e in no_events(self.spark, definition).items()
        }

    def keep_only(self, definitions: Iterable[Definition]) -> None:
        wanted = {each.fingerprint for each in definitions}
        self._built = {key: graph for key, graph in self._built.items() if key in wanted}


class TableRejected(Rejected):
    """Names the table whose query or database has refused a row."""

    def __init__(self, name: str, cause: Rejected, is_by_database: bool) -> None:
        super().__init__(str(cause))
        self.name, self.cause, self.is_by_database = name, cause, is_by_database


class Group:
    def __init__(self, graphs: Graphs, members: Sequence[Definition]) -> None:
        """Each member comes after those that it reads."""
        self.graphs, self.members = graphs, members
        self.names = [each.name for each in members]
        self.logs = list({log: None for each in members for log in each.plan.logs})

    def readers(self, log: str) -> list[Definition]:
        """The members that read the log themselves."""
        return [each for each in self.members if log in each.plan.logs]

    def step(
        self,
        models: Models,
        generations: Generations,
        log: str,
        events: Mapping[str, Rows | DataFrame],
        states: Mapping[str, State],
    ) -> dict[str, Changes]:
        """Each member's changes, from the decoded events of each reader. It writes nothing."""
        changes, changed = dict[str, Changes](), dict[str, Rows]()
        for member in self.members:
            name, graph = member.name, self.graphs.of(member)
            given: dict[str, Rows | DataFrame] = {
                p: changed[p] for p in member.parents if p in changed
            }
            if given := given | ({log: events[name]} if name in events else {}):
                with blaming(name):
                    changes[name] = own = graph.step(given, states[name])
                gone = own.replaced
                if any(name in each.parents for each in self.members):
                    if gone is not None and graph.replaces_by_key:
                        gone = models.table(generations[name]).with_keys(gone, own.rows.schema)
                    if (rows := table_change(own.rows, gone)).count:
                        changed[name] = rows
        return changes


def no_events(spark: SparkSession, definition: Definition) -> dict[str, DataFrame]:
    decoders = definition.decoders.items()
    return {log: decoder.decode(frames.of(spark, [])).drop(PROBLEM) for log, decoder in decoders}


def table_change(added: pa.Table, removed: pa.Table | None = None) -> Rows:
    """A table's changed rows, as the graphs above it take them."""
    sides = ((rows, weight) for rows, weight in ((added, 1), (removed, -1)) if rows is not None)
    table = pa.concat_tables(r.append_column(WEIGHT, pa.repeat(w, r.num_rows)) for r, w in sides)
    return Rows.of(table)


@contextmanager
def blaming(name: str, *, is_by_database: bool = False) -> Iterator[None]:
    try:
        yield
    except StateDamaged as error:
        raise GaplessError(
            f"The saved state of {name} does not fit its rows, so something was changed by hand. "
            f"Run `gapless audit {name} --repair`."
        ) from error
    except Rejected as error:
        raise TableRejected(name, error, is_by_database) from error
