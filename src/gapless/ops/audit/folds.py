"""Checks a fold's saved state by folding each key again, on the executors.

States are compared as Python objects, since equal sets can be written in another order. A key that
spans streams is split into chunks as its saved state is, since the batches decided those splits.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
from pyspark.sql import DataFrame

from gapless.core import formats
from gapless.schema.types import Scalar
from gapless.tables.changes import EXACT_JSON
from gapless.tables.projections.python import timeline
from gapless.tables.projections.python.fold import FoldPlan, mapped, row_order
from gapless.tables.projections.python.fold_runner import FoldRunner, FunctionAddress, Row
from gapless.tables.projections.python.timeline import SavedTimeline, TimelineChunk


def fold_differences(plan: FoldPlan, events: DataFrame, saved: DataFrame) -> DataFrame:
    """Return the entries that differ, as the columns `key`, `saved` and `expected`."""
    rows = plan.hashed(events)
    if plan.spans_streams:
        rows = rows.selectExpr("*", f"to_json(row, {EXACT_JSON}) AS json")
    entries = saved.selectExpr("substring_index(key, '.', 1) AS hash", "key", "state")
    both = rows.unionByName(entries, allowMissingColumns=True).repartition("hash")
    ordered = both.sortWithinPartitions(*row_order(events))
    work = partial(_check, plan.address, plan.spans_streams)
    return mapped(ordered, work, dict.fromkeys(("key", "saved", "expected"), Scalar.STRING))


def _check(address: FunctionAddress, spans_streams: bool, rows: Iterable[Row]) -> Iterator[Row]:
    runner = address.open()
    for hash, group in groupby(rows, itemgetter("hash")):
        both = list(group)
        saved = {each["key"]: each["state"] for each in both if each["row"] is None}
        expected: dict[str, SavedTimeline | TimelineChunk] = {}
        if (events := [each for each in both if each["row"] is not None]) and spans_streams:
            expected = _chunked(runner, hash, events, saved)
            # A late event can leave chunks beyond the last, which are never read again.
            saved = {k: v for k, v in saved.items() if k in expected or not _is_chunk(k)}
        elif events:
            state = reduce(runner.apply, (each["row"] for each in events), None)
            expected = {hash: SavedTimeline(runner.dump(state))}
        for key in saved.keys() | expected.keys():
            if key not in expected or not _agrees(runner, saved.get(key), expected[key]):
                text = formats.encode(expected[key]) if key in expected else None
                yield {"key": key, "saved": saved.get(key), "expected": text}


def _chunked(
    runner: FoldRunner, hash: str, events: list[Row], saved: Mapping[str, str]
) -> dict[str, SavedTimeline | TimelineChunk]:
    orders = [(e["time"], e["row"]["_partition"], e["row"]["_position"]) for e in events]
    ranks = timeline.ranks(zip((e["row"]["_stream"] for e in events), orders, strict=True))
    ranked = sorted(zip(ranks, events, strict=True), key=itemgetter(0))
    entries: dict[str, SavedTimeline | TimelineChunk] = {}
    state, head, done = None, SavedTimeline(), 0
    while done < len(ranked):
        key = timeline.chunk_key(hash, head.chunks + 1)
        size = timeline.CHUNK_EVENTS
        with suppress(msgspec.DecodeError):
            size = len(msgspec.json.decode(saved.get(key) or "", type=TimelineChunk).events) or size
        part, done = ranked[done : done + size], done + size
        entries[key] = TimelineChunk(head, [(rank[0], event["json"]) for rank, event in part])
        state = reduce(runner.apply, (event["row"] for _, event in part), state)
        head = SavedTimeline(runner.dump(state), part[-1][0], head.chunks + 1)
    return entries | {hash: head}


def _is_chunk(key: str) -> bool:
    return key.partition(".")[2].isdecimal()


def _agrees(runner: FoldRunner, text: str | None, expected: SavedTimeline | TimelineChunk) -> bool:
    if text == formats.encode(expected):
        return True
    try:
        found = msgspec.json.decode(text or "", type=type(expected))
        return bool(_meaning(runner, found) == _meaning(runner, expected))
    except (msgspec.DecodeError, ValueError):
        return False


def _meaning(runner: FoldRunner, entry: SavedTimeline | TimelineChunk) -> Any:
    if isinstance(entry, SavedTimeline):
        return runner.reducer.load(entry.state), entry.last, entry.chunks
    parse = partial(json.loads, parse_float=str, object_hook=_without_nulls)
    return _meaning(runner, entry.before), [(time, parse(row)) for time, row in entry.events]


def _without_nulls(fields: Row) -> Row:
    """A field that the schema has gained since is null in a row that was saved before."""
    return {name: value for name, value in fields.items() if value is not None}
