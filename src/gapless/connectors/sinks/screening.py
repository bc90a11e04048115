"""Stops each partition of a batch at its first bad event, and says why a partition waits."""

import logging
from collections.abc import Collection, Mapping

from msgspec.structs import replace
from pyspark.sql import DataFrame
from pyspark.sql.functions import expr

from gapless.connectors.sinks.consent import FLAG
from gapless.core.events import Head, StoredEvent, event_hash
from gapless.projector.inputs.sequence_check import PartitionRead
from gapless.schema.decoding import PROBLEM, text
from gapless.schema.types import quote
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.quarantine import printable
from gapless.tables.spark import frames

_log = logging.getLogger(__name__)
_RANGES = {
    "date": "DATE'0001-01-01' AND DATE'9999-12-31'",
    "timestamp": "TIMESTAMP'0001-01-01 00:00:00Z' AND TIMESTAMP'9999-12-31 23:59:59.999999Z'",
}


def with_limits(decoded: DataFrame) -> DataFrame:
    """Spark reads years that neither BigQuery nor Delta can keep."""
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
    """In each partition, the first bad event that is not to be skipped, with the reason."""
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
    places = " OR ".join(f"partition = {p} AND position = {n}" for p, (n, _) in first.items())
    held = frames.collect(events.where(places)) if first else []
    return [(event, first[event.partition][1]) for event in held]


def rows_before(decoded: DataFrame, stops: Mapping[int, int]) -> DataFrame:
    tests = (f"NOT (_partition = {p} AND _position >= {stop})" for p, stop in stops.items())
    return decoded.where(" AND ".join([f"{PROBLEM} IS NULL", *tests])).drop(PROBLEM)


def stopped(name: str, before: Cursor, after: Cursor, event: StoredEvent, reason: str) -> Cursor:
    """It keeps the old trail, so that the rest of the window is read again."""
    place = f"{event.partition}:{event.position}"
    hold = (
        f"Event {place} cannot be written. {printable(reason)[:500]} Correct the schema, or leave "
        f'it out with skip = ["{place}"] in [sinks.{name}].'
    )
    head = Head.before(event.position, event_hash(event), event.checksum)
    head = Head(head.position) if after.place else head
    return replace(after, head=head, offset_history=before.offset_history, hold=hold)


def explained(name: str, log: str, partition: int, read: PartitionRead) -> Cursor:
    """The reading's cursor, with a hold if events are lost or missing."""
    cursor, hold = read.cursor, read.trouble
    place = f"{partition}:{cursor.head.position + 1}"
    if cursor.place and (loss := cursor.place.loss):
        hold = f"{loss.cause} `gapless resume {name} {FLAG}` keeps the table and reads on."
    elif cursor.diverged:
        hold = (
            f"The log no longer has the event that was written from {partition}:"
            f"{cursor.head.position}: its store was rewound. Run `gapless recover {log}` where "
            "the store is, and if this stays, drop the sink's table, which is then filled again."
        )
    elif cursor.is_at_hole and not read.has_more:
        hold = (
            f"Kafka lacks event {place}. If it is lost, the relay publishes it again. If it has "
            f"expired, run `gapless republish {log} --from {place}` where the store is."
        )
        if not cursor.head.position:
            hold += f' To begin without it, set start = "earliest" in [sinks.{name}].'
    return replace(cursor, hold=hold)
