"""Finds the bad events in a sink's batch, and the rows that come before them."""

import logging
from collections.abc import Collection, Mapping

from pyspark.sql import DataFrame
from pyspark.sql.functions import expr

from gapless.core.events import StoredEvent
from gapless.schema.decoding import PROBLEM, text
from gapless.schema.types import quote
from gapless.tables.models.quarantine import printable
from gapless.tables.spark import frames

_log = logging.getLogger(__name__)
_RANGES = {
    "date": "DATE'0001-01-01' AND DATE'9999-12-31'",
    "timestamp": "TIMESTAMP'0001-01-01 00:00:00Z' AND TIMESTAMP'9999-12-31 23:59:59.999999Z'",
}


def with_limits(decoded: DataFrame) -> DataFrame:
    """Mark events with years that Spark can read, but neither BigQuery nor Delta can store."""
    cases = " ".join(
        f"WHEN {quote(name)} NOT BETWEEN {_RANGES[kind]} "
        f"THEN {text(f'{name} is outside the years 1 to 9999.')}"
        for name, kind in decoded.dtypes
        if kind in _RANGES
    )
    return decoded.withColumn(PROBLEM, expr(f"coalesce({PROBLEM}, CASE {cases} END)"))


def first_bad(
    name: str, events: DataFrame, decoded: DataFrame, skip: Collection[str]
) -> list[tuple[StoredEvent, str]]:
    """Return each partition's first bad event that is not skipped, with the reason."""
    bad = decoded.where(f"{PROBLEM} IS NOT NULL").select("_partition", "_position", PROBLEM)
    found = bad.toArrow().sort_by([("_partition", "ascending"), ("_position", "ascending")])
    first: dict[int, tuple[int, str]] = {}
    for partition, position, reason in zip(*(c.to_pylist() for c in found.columns), strict=True):
        if partition in first:
            continue
        if f"{partition}:{position}" in skip:
            _log.warning("%s: skips %d:%d. %s", name, partition, position, printable(reason))
        else:
            first[partition] = position, reason
    tests = " OR ".join(f"partition = {p} AND position = {n}" for p, (n, _) in first.items())
    held = frames.collect(events.where(tests)) if first else []
    return [(event, first[event.partition][1]) for event in held]


def rows_before(decoded: DataFrame, stops: Mapping[int, int]) -> DataFrame:
    tests = (f"NOT (_partition = {p} AND _position >= {stop})" for p, stop in stops.items())
    return decoded.where(" AND ".join([f"{PROBLEM} IS NULL", *tests])).drop(PROBLEM)


def explain(name: str, event: StoredEvent, reason: str) -> str:
    """Return the hold of a partition that stops at this event."""
    position = f"{event.partition}:{event.position}"
    return (
        f"Event {position} cannot be written. {printable(reason)[:500]} Correct the schema, or "
        f'leave it out with skip = ["{position}"] in [sinks.{name}].'
    )
