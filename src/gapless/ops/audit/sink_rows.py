"""Pairs a sink's rows with those that its events give, and classifies each. It does no I/O."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql.functions import expr

from gapless.schema.decoding import PART, text
from gapless.schema.types import quote
from gapless.tables.changes import storable

KINDS = ("missing", "extra", "doubled", "changed")
UNPLACED, UNFIT = "_gapless_unplaced", "_gapless_unfit"
"""Of a sink's row: whether it may predate the sink, and the columns whose values fit no type."""


def classified(expected: DataFrame, actual: DataFrame, key: str | None) -> DataFrame:
    """One row for each of either side, with `_partition`, `_position`, `part` and these:

    `kind` is one of `KINDS`, "unplaced" or null. `columns` names those that were changed.
    `is_there` says that the sink has the row, and `belongs` that it should have it.

    `expected` has every event's rows, duplicates too. Which partition's copy of a key came first
    depends on the batches, so the first of any partition is right.
    """
    names = expected.columns
    ours = _numbered(storable(expected), names, key, "e", "true AS is_event")
    unfit = f"from_json({UNFIT}, 'array<string>') AS {UNFIT}"  # `storable` has made it text too
    theirs = _numbered(storable(actual), names, key, "a", "true AS is_there", UNPLACED, unfit)
    # A row that predates the sink may have an event's position, and is still not that event's row.
    theirs = theirs.withColumn("part", expr(f"IF({UNPLACED}, -1, part)"))
    differing = (f"IF(e{n} <=> a{n}, NULL, {text(name)})" for n, name in enumerate(names))
    pairs = ours.join(theirs, ["_partition", "_position", "part"], "full").selectExpr(
        *("_partition", "_position", "part"),
        "is_event IS NOT NULL AS is_event",
        "is_there IS NOT NULL AS is_there",
        f"{UNPLACED} IS TRUE AS is_unplaced",
        f"IF(is_event, e_key, IF({UNPLACED}, a_key, NULL)) AS key",
        f"array_union(array_compact(array({', '.join(differing)})), {UNFIT}) AS columns",
    )
    copy = "PARTITION BY _partition, _position, part ORDER BY size(columns)"
    # A row without a key is a group of its own, which also spreads such rows over the tasks.
    group = "PARTITION BY key, IF(key IS NULL, struct(_partition, _position, part), NULL)"
    earliest = f"min(IF(is_event, _position, NULL)) OVER ({group}, _partition)"
    order = "is_unplaced DESC, is_first DESC, is_there DESC, _partition, _position, part, copy"
    ranked = (
        pairs.selectExpr(
            "*",
            f"row_number() OVER ({copy}) AS copy",
            f"is_event AND _position = {earliest} AS is_first",
        )
        .selectExpr("*", f"row_number() OVER ({group} ORDER BY {order}) = 1 AS wins")
        .selectExpr("*", f"max(wins AND is_there) OVER ({group}) AS is_covered")
    )
    kind = """CASE
        WHEN is_unplaced THEN 'unplaced'
        WHEN NOT is_there THEN IF(wins, 'missing', NULL)
        WHEN NOT is_event THEN 'extra'
        WHEN NOT wins THEN IF(is_covered, 'doubled', 'extra')
        WHEN size(columns) > 0 THEN 'changed'
    END"""
    return ranked.selectExpr(
        *("_partition", "_position", "part", "columns", "is_there"),
        f"{kind} AS kind",
        "wins AND is_event AS belongs",
    )


def part_of(rows: DataFrame) -> str:
    """Spark SQL that tells apart the rows into which an upcaster has split one event."""
    return f"coalesce({PART}, 0)" if PART in rows.columns else "0"


def _numbered(
    rows: DataFrame, names: Sequence[str], key: str | None, side: str, *more: str
) -> DataFrame:
    """The columns get numbers, so that none of the user's names meets one of these."""
    return rows.selectExpr(
        *("_partition", "_position", f"{part_of(rows)} AS part"),
        f"{quote(key) if key else 'string(NULL)'} AS {side}_key",
        *(f"{quote(name)} AS {side}{n}" for n, name in enumerate(names)),
        *more,
    )
