"""Runs a batch through a projection's operators, from its inputs to its table's changes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as t

from gapless.errors import GaplessError, Rejected
from gapless.schema.fingerprints import digest
from gapless.schema.types import quote
from gapless.tables.changes import NESTED, Changes, DistributedChanges, Relation, State
from gapless.tables.operators import encoding, output
from gapless.tables.operators.base import DAMAGED, Branch, Evaluator, Flow, Operator, Rows, Source
from gapless.tables.operators.evaluators import OnDriver, OnExecutors, Plans
from gapless.tables.operators.failures import Failed, RowRejected, about_values
from gapless.tables.operators.latest import Latest
from gapless.tables.spark import session
from gapless.tables.spark.catalyst.expressions import WEIGHT
from gapless.tables.spark.catalyst.prepared import arrow_schema

Given: TypeAlias = Mapping[str, Rows | DataFrame]
"""By name: a log's decoded events, or a table's `storable` rows with their `WEIGHT`."""
Computed: TypeAlias = dict[object, Rows]
"""What a batch has computed from its inputs alone, whatever the saved state."""


class StateDamaged(GaplessError):
    pass


class Graph:
    """It keeps Spark's plans between batches, so one thread uses it at a time."""

    keeps_plans = can_distribute = True
    samples: Mapping[str, str] | None = None
    """For a DataFrame function, the name that release 0.1's state has for each column."""
    notes: Sequence[str] = ()
    """What `gapless explain` says below the operators."""

    def __init__(
        self,
        spark: SparkSession,
        schema: t.StructType,
        flow: Flow,
        operators: Sequence[Operator],
        read: Mapping[str, Collection[str]],
    ) -> None:
        self.spark, self.flow, self.operators, self.read = spark, flow, operators, read
        places = flow.key or ()
        is_plain = not any(schema[at].dataType.simpleString().startswith(NESTED) for at in places)
        key = (
            tuple(schema.names[at] for at in places) if flow.key is not None and is_plain else None
        )
        self.relation = Relation(schema, key, flow.is_append_only)
        self._plans: Plans = {}
        flows = [flow, *(each for operator in operators for each in operator.inputs)]
        self._uses = Counter(branch.start for each in flows for branch in each.branches)
        last = operators[-1] if operators else None
        # The table itself has the rows that would be taken back, and deletes them by key.
        self.replaces_by_key = (
            isinstance(last, Latest) and key is not None and self._uses[last] == 1
        )
        if isinstance(last, Latest) and self.replaces_by_key:
            last.keeps_rows, last.prefix = False, ""

    @property
    def is_divisible(self) -> bool:
        return all(each.is_divisible for each in self.operators)

    @property
    def streams_through(self) -> bool:
        """Whether a batch's events need not all be in memory at once."""
        return all(count == 1 for start, count in self._uses.items() if isinstance(start, Source))

    @property
    def has_joins(self) -> bool:
        return any(each.is_join for each in self.operators)

    @cached_property
    def layout(self) -> str:
        """A hash of what the saved state means. Another version of Spark may plan it otherwise."""
        parts = [part for each in self.operators for part in each.layout]
        if any(each.hashes_floats for each in self.operators):  # Java 19 spells some otherwise
            parts += self.spark.sql("SELECT to_json(array(2E23D))").collect()[0]
        return digest(*parts)

    def step(self, given: Given, state: State, *, is_first: bool = False) -> Changes:
        """The effect of these changes on top of all earlier ones. It writes nothing itself.

        A new table's first step needs no input. It gives the rows that exist without any, such as
        a `count(*)` of 0.
        """
        return self._step(given, {}, is_first, state)

    @contextmanager
    def distribute(
        self, given: Given, state: State, *, is_first: bool = False
    ) -> Iterator[DistributedChanges]:
        """The same as `step`, but rows stay on the executors, which also look up the state."""
        with ExitStack() as stack:
            evaluator = OnExecutors(self.spark, stack, state)
            parts = self._run(evaluator, given, {}, is_first)
            rows = evaluator.union(parts).data if parts else self._no_rows
            written = evaluator.written.toDF("key", "state") if self.operators else None
            yield output.distributed(rows, self.relation.is_append_only, written)

    @cached_property
    def no_rows(self) -> pa.Table:
        return arrow_schema(self._no_rows.drop(WEIGHT).schema).empty_table()

    @cached_property
    def _no_rows(self) -> DataFrame:
        return self._stored(_nothing(self.spark, self.flow))

    def _stored(self, change: DataFrame) -> DataFrame:
        return output.stored(change, self.relation.schema)

    def _step(self, given: Given, computed: Computed, is_first: bool, state: State) -> Changes:
        evaluator = OnDriver(self.spark, self._plans if self.keeps_plans else None, state)
        parts = self._run(evaluator, given, computed, is_first)
        again = partial(self._step, given, computed, is_first)
        if not parts:
            return Changes(self.no_rows, None, evaluator.written, again)
        rows, replaced = output.split(
            evaluator.union(parts).data, consolidates=not self.replaces_by_key
        )
        return Changes(rows, replaced, evaluator.written, again)

    def _run(
        self, evaluator: Evaluator, given: Given, computed: Computed, is_first: bool
    ) -> list[Rows]:
        changes: dict[Source | Operator, Rows | DataFrame] = {}
        for source in (start for start in self._uses if isinstance(start, Source)):
            if source.rows and is_first:
                changes[source] = source.rows()
            elif not source.rows and source.name in given:
                changes[source] = self._read(evaluator, source, given[source.name], computed)

        def through(flow: Flow, name: object, last: Callable[[DataFrame], DataFrame]) -> list[Rows]:
            parts = []
            for index, branch in enumerate(flow.branches):
                if (rows := changes.get(branch.start)) is None:
                    continue
                if (part := computed.get((name, index))) is None:
                    function = partial(self._through, branch, last)
                    with self._blaming(Failed(evaluator, function, rows, branch.start)):
                        part = evaluator.run((name, index), function, rows)
                    if isinstance(branch.start, Source):
                        computed[name, index] = part
                parts += [part] * bool(part.count)
            return parts

        for operator in self.operators:
            inputs = enumerate(operator.inputs)
            parts = [
                p for n, f in inputs for p in through(f, (operator, n), partial(operator.keyed, n))
            ]
            if is_first and operator.starts and not parts:
                nothing = _nothing(self.spark, operator.inputs[0])
                parts = [evaluator.run(None, partial(operator.keyed, 0), nothing)]
            if parts:
                with self._blaming(
                    Failed(evaluator, None, rows := evaluator.union(parts), operator)
                ):
                    if (change := operator.step(rows, evaluator)).count:
                        changes[operator] = change
        if (picked := self._picked) and isinstance(last := changes.get(picked[0]), Rows):
            return [evaluator.pick(last, picked[1], self.relation.schema.names)]
        return through(self.flow, self, self._stored)

    @cached_property
    def _picked(self) -> tuple[Source | Operator, Sequence[int]] | None:
        """The operator and those of its columns that are the table's, with nothing to compute."""
        branch, *others = self.flow.branches
        is_nested = any(each.type.simpleString().startswith(NESTED) for each in self.flow.columns)
        if others or is_nested or self.replaces_by_key or (places := branch.places) is None:
            return None
        return branch.start, places

    def _through(
        self, branch: Branch, last: Callable[[DataFrame], DataFrame], change: DataFrame
    ) -> DataFrame:
        if not (self.replaces_by_key and isinstance(branch.start, Latest)):
            return last(branch(change))
        [key], names = self.relation.key or (), [each.name for each in branch.start.columns]
        gone = change.where(f"{WEIGHT} < 0")
        keys = gone.selectExpr(f"c{names.index('_stream')} AS {quote(key)}", WEIGHT)
        return last(branch(change.where(f"{WEIGHT} > 0"))).unionByName(keys, True)

    def _read(
        self, evaluator: Evaluator, source: Source, rows: Rows | DataFrame, computed: Computed
    ) -> Rows | DataFrame:
        """Events are read in exactly one action, since a second read of Kafka is not checked."""
        if isinstance(rows, Rows) or self._uses[source] == 1:
            return rows
        if source not in computed:
            names = [n for n in rows.columns if n in (*self.read[source.name], WEIGHT)]
            # Arrow loses the rows of a table without columns.
            kept = rows.selectExpr(*map(quote, names)) if names else rows.selectExpr("true AS row")
            computed[source] = evaluator.run(None, lambda frame: frame, kept)
        return computed[source]

    @contextmanager
    def _blaming(self, failed: Failed) -> Iterator[None]:
        try:
            with session.translating():
                yield
        except GaplessError as error:
            is_unreadable = not failed.function and "MALFORMED_RECORD_IN_PARSING" in str(error)
            if DAMAGED in str(error) or is_unreadable:
                raise StateDamaged("Its saved state does not fit its events.") from error
            if not (cause := about_values(error)):
                raise
            if self.has_joins and not isinstance(failed.at, Source):
                raise RowRejected(cause, failed) from error
            raise Rejected(cause) from error


def _nothing(spark: SparkSession, flow: Flow) -> DataFrame:
    values = (f"{encoding.null(each.type)} AS c{n}" for n, each in enumerate(flow.columns))
    return spark.range(0).selectExpr(*values, f"id AS {WEIGHT}")
