"""An ordered fold for each key, on Spark, whose state commits with the cursor."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby, islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec

from gapless.core import formats
from gapless.errors import Rejected
from gapless.schema.decoding import PART, PROBLEM, text, with_part
from gapless.schema.types import Columns, Scalar, StructType, quote
from gapless.tables.changes import EXACT_JSON, Changes, Relation, State, digest, storable
from gapless.tables.projections.plan import Plan
from gapless.tables.projections.python import timeline
from gapless.tables.projections.python.fold_runner import FoldRunner, FunctionAddress, Row
from gapless.tables.projections.python.frame import of_types
from gapless.tables.projections.python.timeline import SavedTimeline, TimelineChunk

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession

    from gapless.tables.operators.graph import Graph

_SAVED, _KEPT = "_gapless_saved", "_gapless_kept"
_ROWS_PER_BATCH = 2_000


@dataclass(frozen=True)
class FoldPlan(Plan):
    address: FunctionAddress
    key: tuple[str, ...]
    columns: Columns
    """The table's columns: the key, then the state's fields."""
    types: frozenset[str] | None

    @property
    def spans_streams(self) -> bool:
        return "_stream" not in self.key

    def explain(self) -> str:
        order = "in the order of their versions. Its state is saved with the cursor."
        if self.spans_streams:
            order = (
                "in the order of their times, and of their versions within a stream. Its state and "
                "its events are saved with the cursor, so that a late event is put in its place."
            )
        return (
            f"Fold over log {self.address.log!r}: one row per {', '.join(self.key)}. "
            f"{self.address.name}() gets each key's events {order}"
        )

    def graph(self, spark: SparkSession, inputs: Mapping[str, Relation]) -> Graph:
        from gapless.tables.operators.builder import Builder
        from gapless.tables.operators.fold import FoldGraph
        from gapless.tables.spark.catalyst.optimizer import placeholder

        events = placeholder(spark, self.address.log, inputs[self.address.log].schema)
        return Builder(spark, self.views, inputs).graph(events, partial(FoldGraph, self))

    def answer(self, inputs: Mapping[str, DataFrame]) -> DataFrame:
        from pyspark.sql.functions import expr

        events = of_types(self.views[0].rows(inputs[self.address.log]), self.types)
        keys = ", ".join(map(quote, self.key))
        time = f"max(_time) OVER (PARTITION BY {keys}, _stream ORDER BY _version)"
        ranked = events.selectExpr(f"struct({keys}) AS key", f"{time} AS time", "struct(*) AS row")
        history = "collect_list(struct(unix_micros(time) AS time, row))"
        histories = ranked.groupBy("key").agg(expr(history).alias("history"))
        return mapped(histories, partial(_replay, self.address), self.columns)

    def hashed(self, events: DataFrame) -> DataFrame:
        """The events that it folds: the `hash` under which their key is saved, `time` and `row`."""
        return of_types(events, self.types).selectExpr(
            f"{digest([quote(name) for name in self.key])} AS hash",
            "unix_micros(_time) AS time",
            "struct(*) AS row",
        )

    def step(self, events: DataFrame, saved: State) -> Changes:
        import pyarrow.compute as pc

        rows = self._with_saved(self.hashed(events), saved)
        if self.spans_streams:
            rows = rows.selectExpr("*", f"to_json(row, {EXACT_JSON}) AS json")
        ordered = rows.repartition("hash").sortWithinPartitions(*row_order(events))
        extra: Columns = {_KEPT: Scalar.BOOLEAN, _SAVED: Scalar.STRING, PROBLEM: Scalar.STRING}
        work = partial(_advance, self.address, self.key, self.spans_streams)
        found = storable(mapped(ordered, work, self.columns | extra)).toArrow()
        if problems := pc.drop_null(found[PROBLEM]):
            raise Rejected(problems[0].as_py())
        state = {k: v for each in found[_SAVED].to_pylist() for k, v in json.loads(each).items()}
        kept = found.filter(found[_KEPT]).select(list(self.columns))
        return Changes(kept, found.select(list(self.key)), state)

    def _with_saved(self, rows: DataFrame, saved: State) -> DataFrame:
        """Adds for each known key a row with only `start`, and the events to fold again."""
        import pyarrow as pa
        from pyspark.sql.functions import expr

        first = expr("min(struct(time, row._partition, row._position))").alias("first")
        touched = rows.groupBy("hash").agg(first).toArrow().to_pylist()
        earliest = {each["hash"]: tuple(each["first"].values()) for each in touched}
        starts, again = timeline.rewind(earliest, saved.get)
        if not starts:
            return rows.selectExpr("*", "string(NULL) AS start")
        known = [(key, None, None, formats.encode(start)) for key, start in starts.items()]
        columns = map(list, zip(*known, *((*each, None) for each in again), strict=True))
        schema = {"hash": pa.string(), "time": pa.int64(), "row": pa.string(), "start": pa.string()}
        earlier = rows.sparkSession.createDataFrame(pa.table(list(columns), pa.schema(schema)))
        row = f"from_json(row, {text(rows.schema['row'].dataType.json())}, {EXACT_JSON}) AS row"
        earlier = earlier.selectExpr("hash", "time", row, "start")
        return rows.unionByName(earlier, allowMissingColumns=True)


def row_order(events: DataFrame) -> list[str]:
    """The columns that sort the result of `FoldPlan.hashed`."""
    return ["hash", *(f"row.{n}" for n in with_part(["_partition", "_position"], events.columns))]


def mapped(frame: DataFrame, work: Any, columns: Columns) -> DataFrame:
    """Maps each Spark partition with `work`, which takes and yields rows as dicts."""
    from pyspark.sql import types
    from pyspark.sql.pandas.types import to_arrow_schema

    from gapless.tables.spark.frames import map_batches

    schema = types.DataType.fromDDL(str(StructType(columns)))
    assert isinstance(schema, types.StructType)
    arrow = to_arrow_schema(schema, timezone="UTC")
    return map_batches(frame, partial(_in_batches, work, arrow), schema)


def _in_batches(
    work: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    import pyarrow as pa

    rows = work(row for batch in batches for row in batch.to_pylist())
    while chunk := list(islice(rows, _ROWS_PER_BATCH)):
        yield pa.RecordBatch.from_pylist(chunk, schema)


def _replay(address: FunctionAddress, keys: Iterable[Row]) -> Iterator[Row]:
    """Folds each key from an empty state, over all its events."""
    runner = address.open()
    for each in keys:
        history = sorted(
            each["history"],
            key=lambda e: (
                e["time"],
                e["row"]["_partition"],
                e["row"]["_position"],
                e["row"].get(PART),
            ),
        )
        state = reduce(runner.apply, (event["row"] for event in history), None)
        if state is not None:
            yield each["key"] | runner.row(state)


def _advance(
    address: FunctionAddress, key: tuple[str, ...], spans_streams: bool, rows: Iterable[Row]
) -> Iterator[Row]:
    """Folds each key from its saved state. The `start` row has no position, so it sorts first."""
    runner = address.open()
    for hash, group in groupby(rows, itemgetter("hash")):
        events, saved = list(group), SavedTimeline()
        if events[0]["start"] is not None:
            saved = msgspec.json.decode(events.pop(0)["start"], type=SavedTimeline)
        names = {name: events[0]["row"][name] for name in key}
        try:
            fold = _across_streams if spans_streams else _within_stream
            state, entries = fold(runner, hash, saved, events)
            values = {} if state is None else runner.row(state)
            yield names | values | {_KEPT: state is not None, _SAVED: json.dumps(entries)}
        except Rejected as error:
            yield {PROBLEM: str(error).encode(errors="replace").decode()}


def _within_stream(
    runner: FoldRunner, hash: str, saved: SavedTimeline, events: list[Row]
) -> tuple[Any, dict[str, str]]:
    state = reduce(runner.apply, (each["row"] for each in events), runner.reducer.load(saved.state))
    return state, {hash: formats.encode(SavedTimeline(runner.dump(state)))}


def _across_streams(
    runner: FoldRunner, hash: str, saved: SavedTimeline, events: list[Row]
) -> tuple[Any, dict[str, str]]:
    ranks = timeline.ranks(
        (e["row"]["_stream"], (e["time"], e["row"]["_partition"], e["row"]["_position"]))
        for e in events
    )
    ranked = sorted(zip(ranks, events, strict=True), key=itemgetter(0))
    state, entries = runner.reducer.load(saved.state), {}
    for start in range(0, len(ranked), timeline.CHUNK_EVENTS):
        part = ranked[start : start + timeline.CHUNK_EVENTS]
        state = reduce(runner.apply, (event["row"] for _, event in part), state)
        chunk = TimelineChunk(saved, [(rank[0], event["json"]) for rank, event in part])
        saved = SavedTimeline(runner.dump(state), part[-1][0], saved.chunks + 1)
        entries[timeline.chunk_key(hash, saved.chunks)] = formats.encode(chunk)
    return state, entries | {hash: formats.encode(saved)}
