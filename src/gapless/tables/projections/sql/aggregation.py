"""GROUP BY, kept incrementally. Spark does all arithmetic; the database only stores.

A group's state is its partial aggregates and a sample: the values, from any one of its events, of
the columns that GROUP BY reads. Over rows of state, the user's own SELECT, GROUP BY and HAVING
therefore find the same groups again, and only the aggregate calls have to be replaced.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gapless.schema.decoding import text
from gapless.schema.types import quote
from gapless.tables.projections.plan import Changes, DistributedChanges, StateLookup, storable
from gapless.tables.projections.sql import aggregates
from gapless.tables.projections.sql.aggregates import GROUP, STATE_JSON, Partial, Split, digest
from gapless.tables.projections.sql.batch import BatchQuery
from gapless.tables.projections.sql.grouping import GroupKey
from gapless.tables.projections.sql.refusals import nested_key
from gapless.tables.projections.sql.source import Call, Edit, TextSpan

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

_STATES = "_gapless_states"
TIE = "_tie"
"""The suffix of a decoded column with the position that breaks a tie in min_by or max_by."""


@dataclass(frozen=True)
class Aggregation(BatchQuery):
    query: TextSpan
    source: TextSpan
    """The FROM and WHERE clauses."""
    alias: str
    keys: Sequence[GroupKey]
    aggregates: Sequence[Call]
    naming: Sequence[Edit]

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(key.name for key in self.keys)

    @property
    def ordered(self) -> bool:
        return any(call.name in ("min_by", "max_by") for call in self.aggregates)

    def explain(self) -> str:
        rows = f"one row per {', '.join(self.key)}" if self.keys else "a single row"
        lines = [
            f"Aggregation over log {self.logs[0]!r}: {rows}. A batch is merged into the saved "
            "state of the groups that it touches, and their rows are replaced."
        ]
        lines += [f"  {c.span}: keeps {aggregates.describe(c)}" for c in self._calls.values()]
        return "\n".join(lines)

    def step(self, events: DataFrame, look_up_state: StateLookup) -> Changes:
        import pyarrow.compute as pc

        from gapless.tables.projections.sql.state_lookup import ENTRY, IS_SAVED, with_saved

        splits, groups, state_type = self._summarize(events)
        touched = groups.toArrow()

        def merged(look_up_state: StateLookup) -> Changes:
            found = with_saved(touched, _distinct(splits), look_up_state)
            states = found.select([GROUP, "state", *_distinct(splits)])
            frame = events.sparkSession.createDataFrame(states.filter(pc.is_valid(states[GROUP])))
            # One partition needs no shuffle, and a group has two rows at most.
            rows, state = _fetch(*self._merge(frame.coalesce(1), state_type, splits))
            replaced = found.filter(found[IS_SAVED]).select(self._key_columns)
            first_seen = dict.fromkeys(pc.drop_null(found[ENTRY]).to_pylist(), "")
            keys = replaced.rename_columns(list(self.key))
            return Changes(rows, keys, state | first_seen, merged)

        return merged(look_up_state)

    @contextmanager
    def distribute(
        self, events: DataFrame, look_up_state: StateLookup
    ) -> Iterator[DistributedChanges]:
        from gapless.tables.projections.sql.state_lookup import ENTRY, IS_SAVED, in_batches
        from gapless.tables.spark.frames import pinned

        splits, groups, state_type = self._summarize(events)
        distinct = _distinct(splits)
        added = [f"bigint(NULL) AS {name}" for name in distinct]
        added += [f"boolean(NULL) AS {IS_SAVED}", f"string(NULL) AS {ENTRY}"]
        schema = groups.drop(*distinct).selectExpr("*", *added).schema.toNullable()
        looked_up = groups.mapInArrow(partial(in_batches, distinct, look_up_state), schema)
        with pinned(looked_up, eager=True) as found:
            rows, state = self._merge(found.where(f"{ENTRY} IS NULL"), state_type, splits)
            first_seen = found.where(f"{ENTRY} IS NOT NULL").selectExpr(ENTRY, "''")
            replaced = found.where(IS_SAVED).select(*self._key_columns)
            yield DistributedChanges(rows, replaced, state.union(first_seen))

    def decoded(self, events: DataFrame, states: DataFrame) -> DataFrame:
        """Decodes saved state into `key`, the GROUP BY values of the sample, and the partials.

        `events` only gives the types. An entry that cannot be read is left out.
        """
        splits, _, state_type = self._summarize(events)
        schema = text(state_type.add("_corrupt_record", "string").json())
        parsed = f"from_json(state, {schema}, {STATE_JSON.replace('FAILFAST', 'PERMISSIVE')})"
        rows = states.toDF(GROUP, "state").selectExpr(GROUP, f"{parsed} AS state")
        rows = rows.where("state IS NOT NULL AND state._corrupt_record IS NULL")
        rows.select(GROUP, "state.*").createOrReplaceTempView(_STATES)
        selected = [f"{GROUP} AS key", "true AS _gapless_is_read"]
        selected += [f"{key.sql} AS _gapless_key{n}" for n, key in enumerate(self.keys)]
        for name in (part.name for each in splits for part in each.partials):
            rank = [f"{name}.v0 AS {name}", f"struct({name}.v1, {name}.v2) AS {name}{TIE}"]
            selected += rank if name.endswith("_at") else [name]
        query = f"SELECT {', '.join(selected)} FROM {_STATES} {quote(self.alias)}"
        return storable(events.sparkSession.sql(query))

    @property
    def _key_columns(self) -> list[str]:
        return [f"key{index}" for index in range(len(self.keys))]

    @cached_property
    def _calls(self) -> dict[tuple[str, ...], Call]:
        """Each different aggregate once, by its tokens."""
        return {tuple(call.span.words): call for call in self.aggregates}

    @cached_property
    def _sample(self) -> list[Partial]:
        # Aggregates of one group see its rows in one order, so every `first` is of the same event.
        grouped = {key.reads[0] for key in self.keys if key.is_column}
        sample = []
        for name in sorted({name for key in self.keys for name in key.reads}):
            first = f"first({quote(name)})"
            sample.append(Partial(name, quote(name) if name in grouped else first, first))
        return sample

    def _partials(self, splits: Sequence[Split]) -> list[Partial]:
        partials = [*self._sample, *(part for each in splits for part in each.partials)]
        return partials or [Partial("_gapless_none", "max(0)", "max(0)")]

    def _split(self, spark: SparkSession) -> list[Split]:
        calls = list(self._calls.values())
        if not calls:
            return []
        probe = f"SELECT {', '.join(map(aggregates.type_probe, calls))} {self.source}"
        types = (field.dataType for field in spark.sql(probe).schema)
        return [aggregates.split(c, f"_gapless_{i}", next(types)) for i, c in enumerate(calls)]

    def _summarize(self, events: DataFrame) -> tuple[list[Split], DataFrame, StructType]:
        """A row per group of the batch: its hash, its partials as JSON, its key and its values."""
        from pyspark.sql.types import StructType

        spark = self._session_with({self.logs[0]: events})
        splits, keys = self._split(spark), self._key_columns
        values = {each.partials[0].name: each.values for each in splits if each.values}
        partials = self._partials(splits)
        selected = [
            *(key.sql for key in self.keys),
            f"struct({', '.join(f'{p.of_events} AS {quote(p.name)}' for p in partials)})",
            *values.values(),
        ]
        ordinals = ", ".join(str(index + 1) for index in range(len(keys)))
        group_by = f"GROUP BY {ordinals}" if keys else ""
        groups = spark.sql(f"SELECT {', '.join(selected)} {self.source} {group_by}")
        groups = groups.toDF(*keys, "state", *values)
        for key, (_, kind) in zip(self.keys, groups.dtypes, strict=False):
            if kind.startswith(("array", "map", "struct", "variant")) or "collate" in kind:
                raise nested_key(key.sql)
        state_type = groups.schema["state"].dataType
        assert isinstance(state_type, StructType)
        hashed = f"{digest(keys or ['0'])} AS {GROUP}"
        encoded = f"to_json(state, {STATE_JSON}) AS state"
        return splits, groups.selectExpr(hashed, encoded, *keys, *values), state_type

    def _merge(
        self, states: DataFrame, state_type: StructType, splits: Sequence[Split]
    ) -> tuple[DataFrame, DataFrame]:
        """The new rows and the new state of the groups."""
        spark, partials, distinct = states.sparkSession, self._partials(splits), _distinct(splits)
        decoded = states.selectExpr(
            GROUP, f"from_json(state, {text(state_type.json())}, {STATE_JSON}) AS state", *distinct
        )
        columns = [f"state.{quote(p.name)}" for p in partials if p.name not in distinct]
        columns += [f"state.{name} + coalesce({name}, 0) AS {name}" for name in distinct]
        decoded.selectExpr(GROUP, *columns).createOrReplaceTempView(_STATES)

        results = {words: each.result for words, each in zip(self._calls, splits, strict=True)}
        edits = [c.span.replaced_by(f" {results[tuple(c.span.words)]} ") for c in self.aggregates]
        edits += [*self.naming, self.source.replaced_by(f"FROM {_STATES} {quote(self.alias)} ")]
        rows = storable(spark.sql(self.query.edited(edits)))
        merged = ", ".join(f"{p.merged} AS {quote(p.name)}" for p in partials)
        state = spark.sql(
            f"SELECT {GROUP}, to_json(struct({merged}), {STATE_JSON}) AS state "
            f"FROM {_STATES} GROUP BY {GROUP}"
        )
        return rows, state


def _fetch(rows: DataFrame, state: DataFrame) -> tuple[pa.Table, dict[str, str]]:
    """Collects the rows and the state in one Spark action."""
    import pyarrow.compute as pc

    numbered = [f"column{index}" for index in range(len(rows.columns))]
    both = rows.toDF(*numbered).unionByName(state, allowMissingColumns=True).toArrow()
    saved = both.filter(pc.is_valid(both[GROUP]))
    return (
        both.filter(pc.is_null(both[GROUP])).select(numbered).rename_columns(rows.columns),
        dict(zip(saved[GROUP].to_pylist(), saved["state"].to_pylist(), strict=True)),
    )


def _distinct(splits: Sequence[Split]) -> list[str]:
    return [each.partials[0].name for each in splits if each.values]
