"""`tombstones = "delete"`: only each key's latest record counts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sqlglot import exp

from gapless.core.settings import ProjectionSettings
from gapless.errors import InvalidInput
from gapless.schema.records.transcoder import TOMBSTONE
from gapless.tables.projections.filters.base import POSITION, InputFilter, only
from gapless.tables.projections.plan import Changes, Plan, StateLookup
from gapless.tables.projections.sql.aggregates import digest
from gapless.tables.projections.sql.batch import RowByRow
from gapless.tables.projections.sql.source import parse
from gapless.tables.projections.topic_decoder import ForeignColumns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class KeyedRecord(NamedTuple):
    partition: int
    position: int
    key: str
    """The digest of `stream`, under which its state is saved."""
    time: int
    stream: str


@dataclass(frozen=True)
class Latest(InputFilter):
    """The query over each key's latest record, less the keys whose latest is a tombstone.

    Offsets order a key's records. Where added partitions have moved a key, it belongs to the
    partition that has its greatest timestamp. A maximum only grows, so a partition that has lost
    can win again only with a new record, and a key's state is just that time and partition.
    """

    column: str
    """The table's column that holds the key; none if the table is recomputed."""

    @property
    def key(self) -> tuple[str, ...] | None:
        return (self.column,) if self.column else None

    @property
    def ordered(self) -> bool:
        return True

    def explain(self) -> str:
        meaning = f"Only each key's latest record in {self.topic!r} counts; a tombstone deletes it."
        if not self.column:
            return f"{self.inner.explain()}\n{meaning}"
        return f"Filter and map, with one row per {self.column} at most. {meaning}"

    def answer(self, logs: Mapping[str, DataFrame]) -> DataFrame:
        newest = "max(_time) OVER (PARTITION BY _stream, _partition) AS _gapless_newest"
        order = "_gapless_newest DESC, _partition DESC, _position DESC"
        rank = f"row_number() OVER (PARTITION BY _stream ORDER BY {order}) AS _gapless_rank"
        ranked = logs[self.topic].selectExpr("*", newest).selectExpr("*", rank)
        latest = ranked.where("_gapless_rank = 1").drop("_gapless_newest", "_gapless_rank")
        return self.inner.answer({**logs, self.topic: latest.where(f"_type != '{TOMBSTONE}'")})

    def step(self, events: DataFrame, look_up_state: StateLookup) -> Changes:
        import pyarrow as pa

        described = (*POSITION, digest(["_stream"]), "unix_micros(_time)", "_stream")
        columns = (each.to_pylist() for each in events.selectExpr(*described).toArrow().columns)
        records = list(map(KeyedRecord, *columns))
        won, state = winners(records, look_up_state(list({record.key for record in records})))
        kept = only(events, won)
        rows = self.inner.step(kept.where(f"_type != '{TOMBSTONE}'"), look_up_state).rows
        keys = pa.table({self.column: pa.array([record.stream for record in won], pa.string())})
        return Changes(rows, keys, state)


def winners(
    records: Iterable[KeyedRecord], saved: Mapping[str, str]
) -> tuple[list[KeyedRecord], dict[str, str]]:
    """The records of a batch that replace their keys' rows, and those keys' new state."""
    ranks = {key: tuple(map(int, state.split())) for key, state in saved.items()}
    won = {}
    for record in sorted(records):
        key, rank = record.key, (record.time, record.partition)
        ranks[key] = max(ranks.get(key, rank), rank)
        if ranks[key][1] == record.partition:
            won[key] = record
    return list(won.values()), {key: "{} {}".format(*ranks[key]) for key in won}


def key_column(plan: Plan, topic: ForeignColumns, settings: ProjectionSettings) -> str:
    """The column in which a query gives the records' key unchanged."""
    cause = (
        f'[topics.{topic.name}] says tombstones = "delete", so a record replaces its key\'s row.'
    )
    recompute = 'recompute_every = "5m" under the projection\'s section in gapless.toml'
    if settings.ordered is False:
        raise InvalidInput(f"{cause} That needs order: remove `ordered` from the projection.")
    if not isinstance(plan, RowByRow):
        raise InvalidInput(
            f"{cause} An aggregation or a Python projection cannot take a replaced record back. "
            f"Write a SELECT without aggregates, or set {recompute}."
        )
    fields = {name.lower() for name in topic.columns}
    for output in parse(plan.sql)[1].selects:
        node = output.unalias()
        star = node.this if isinstance(node, exp.Column) else node
        is_named = isinstance(node, exp.Column) and node.table.lower() not in fields
        if is_named and node.name.lower() == "_stream":
            return output.alias_or_name
        is_star = (is_named or star is node) and isinstance(star, exp.Star)
        if is_star and "_stream" not in star.sql().lower():
            return "_stream"
    raise InvalidInput(f"{cause} Add the key, _stream, to the SELECT list, or set {recompute}.")
