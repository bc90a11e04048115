"""Compares a sink's table with the events that its saved cursors have passed, and repairs it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import expr

from gapless.connectors.sinks import keys, screening
from gapless.connectors.sinks.base import Destination, DestinationState
from gapless.connectors.sinks.destination import open_destination
from gapless.connectors.sinks.sink import SinkProgress, progress_of
from gapless.errors import GaplessError, Superseded, counted
from gapless.ops.audit.report import EXAMPLES, SinkAudit
from gapless.ops.audit.sink_rows import KINDS, UNPLACED, classified, part_of
from gapless.ops.audit.sink_scan import scanned
from gapless.projector.inputs.base import Input
from gapless.projector.inputs.kinds import input_named
from gapless.schema.decoding import PROBLEM, text
from gapless.schema.types import quote
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.cursor import Cursor, PartitionCursors
from gapless.tables.projections import logs
from gapless.tables.spark import frames, session

_ATTEMPTS = 3
_RENEW_SECONDS = 1.0
_IS_WRONG, _IS_UNPLACED = f"kind IN {KINDS}", "kind <=> 'unplaced'"


@dataclass(frozen=True)
class _Comparison:
    saved: DestinationState
    progress: SinkProgress
    key: str | None
    expected: DataFrame
    rows: DataFrame
    """See `classified`."""


def audit_sink(project: ProjectContext, spark: SparkSession, name: str) -> SinkAudit:
    with _opened(project, name) as destination:
        for _ in range(_ATTEMPTS):
            with suppress(Superseded), _compared(project, spark, name, destination) as found:
                return _report(name, found)
    raise GaplessError("Its table was replaced or erased in each time it was read. Audit it again.")


def repair_sink(
    project: ProjectContext, spark: SparkSession, name: str, go_on: Callable[[], object]
) -> None:
    """Delete the rows of each event that is wrong, and add the right ones. No cursor moves.

    Each commit is fenced as the sink's own are, and the sink may still commit the batch that it had
    begun. A crash leaves rows missing for the next repair.
    """
    size = project.settings.sinks[name].batch_events
    with _renewing(go_on), _opened(project, name) as destination:
        for _ in range(_ATTEMPTS):
            with suppress(Superseded), _compared(project, spark, name, destination) as found:
                return _repair(destination, found, size)
    raise GaplessError("Another process wrote its table each time. Stop that, and repair it again.")


def _repair(destination: Destination, found: _Comparison, size: int) -> None:
    address, saved = ["_partition", "_position"], found.saved
    wrong = found.rows.join(found.rows.where(_IS_WRONG).select(*address), address, "semi")
    stale = wrong.where(f"is_there AND NOT {_IS_UNPLACED}").select(*address).distinct()
    for at in stale.join(found.rows.where(_IS_UNPLACED), address, "semi").limit(1).collect():
        raise GaplessError(
            f"A wrong row shares the position {at[0]}:{at[1]} with one that its cursors do not "
            "account for. Delete the wrong one by hand."
        )
    # All go first, or a row would be taken for a duplicate of one that is about to go.
    columns = (each.to_pylist() for each in stale.toArrow().columns)
    saved = destination.delete(saved, zip(*columns, strict=True))
    right = wrong.where("belongs").select(*address, "part").toArrow()
    right = right.rename_columns([*address, "_gapless_part"])
    parts = found.expected.withColumn("_gapless_part", expr(part_of(found.expected)))
    for start in range(0, right.num_rows, size):
        rows = frames.matching(parts, right.slice(start, size)).select(found.expected["*"])
        saved = destination.commit(saved, rows, found.key, str(saved.progress))
    if not found.rows.where(f"{_IS_WRONG} AND _partition + _position IS NULL").isEmpty():
        raise GaplessError("It has rows without a position. Delete those by hand.")


@contextmanager
def _renewing(go_on: Callable[[], object]) -> Iterator[None]:
    """Keep the sink waiting, since one comparison can take longer than a lease lasts unasked."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(GaplessError):
                go_on()

    (thread := threading.Thread(target=renew, name="sink repair", daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _opened(project: ProjectContext, name: str) -> closing[Destination]:
    return closing(open_destination(project.root, project.settings.sinks[name]))


@contextmanager
def _compared(
    project: ProjectContext, spark: SparkSession, name: str, destination: Destination
) -> Iterator[_Comparison]:
    """It takes no snapshot. A sink only adds rows, so those beyond the first cursors are left out.

    Anything else that happens meanwhile raises `Superseded`.
    """
    log, key = project.settings.sinks[name].log, keys.check(project, name)
    source, saved = input_named(project, log), destination.load()
    progress = progress_of(saved, destination, name, log)
    if saved.has_untracked_rows:
        raise GaplessError(
            f"{destination} has rows, and no cursors that say which events they are."
        )
    _require_history(project, source, cursors := progress.cursors)
    with session.translating(), ExitStack() as stack:
        events = source.events(spark, cursors) if cursors else frames.of(spark, [])
        decoded = screening.with_limits(logs.decoder(project.root, log).decode(events))
        decoded = stack.enter_context(frames.pinned(decoded, eager=True))
        expected = _readable(decoded, name, project.settings.sinks[name].skip)
        expected = expected.withColumn(key.column, expr(key.value)) if key else expected
        actual = stack.enter_context(scanned(destination, expected))
        later = progress_of(destination.load(), destination, name, log).cursors
        if not all(_has_advanced(each, later.get(p, Cursor())) for p, each in cursors.items()):
            raise Superseded(f"{destination} has been changed meanwhile.")
        _require_history(project, source, cursors)  # an erasure or retention may have come since
        actual = actual.where(f"NOT {_between(cursors, _positions(later))}")
        column = key.column if key else None
        rows = classified(expected, _with_unplaced(actual, expected, column, source, later), column)
        yield _Comparison(
            saved, progress, column, expected, stack.enter_context(frames.pinned(rows))
        )


def _with_unplaced(
    actual: DataFrame,
    expected: DataFrame,
    key: str | None,
    source: Input,
    cursors: PartitionCursors,
) -> DataFrame:
    """With a key, a sink takes over a table that has rows, which may be their records' last copy.

    They may be its own, from before its start or ahead of it, or those of another log or
    topic, whose positions were the same.
    """
    if not key:
        return actual.withColumn(UNPLACED, expr("false"))
    known = expected.selectExpr(f"{quote(key)} AS _gapless_known").distinct()
    actual = actual.join(known, expr(f"{quote(key)} = _gapless_known"), "left")
    tests = [
        "_partition IS NULL OR _position IS NULL",
        _between({}, {partition: cursor.origin for partition, cursor in cursors.items()}),
        _between(cursors, source.ends(cursors) if source.exists() else {}),
        f"({quote(key)} IS NOT NULL AND _gapless_known IS NULL)",
    ]
    return actual.withColumn(UNPLACED, expr(" OR ".join(tests)))


def _require_history(project: ProjectContext, source: Input, cursors: PartitionCursors) -> None:
    """Refuse where the input no longer gives the events that the sink has read."""
    for cursor in (each for each in cursors.values() if each.diverged):
        raise GaplessError(cursor.hold or "It has read another history than the log's.")
    if cause := source.missing_history(cursors):
        raise GaplessError(f"Kafka lacks records that it has written. {cause}")
    if cursors and source.is_compacted():
        raise GaplessError(f"The topic {source.name} is compacted, so it may have dropped records.")
    lost = rewinds.ahead(project.store, source.name, cursors.items()) if project.has_store else ()
    for _, partition, cursor, damage in lost:
        position = f"{partition}:{cursor.head.position}"
        raise GaplessError(damage or f"It has an event at {position} that is not the store's.")
    if source.unapplied_erasures(cursors):
        raise GaplessError(
            f"It has events that were erased since. Run `gapless erase {source.name}`."
        )


def _readable(decoded: DataFrame, name: str, skip: tuple[str, ...]) -> DataFrame:
    position = "concat(_partition, ':', _position)"
    is_skipped = f"{position} IN ({', '.join(map(text, skip))})" if skip else "false"
    bad = decoded.where(f"{PROBLEM} IS NOT NULL AND NOT {is_skipped}").orderBy("_position")
    for at, problem in bad.selectExpr(position, PROBLEM).limit(1).collect():
        raise GaplessError(
            f"Event {at} cannot be read. {problem} Correct the schema, or list it in the `skip` of "
            f"[sinks.{name}]."
        )
    return decoded.where(f"{PROBLEM} IS NULL").drop(PROBLEM)


def _has_advanced(before: Cursor, after: Cursor) -> bool:
    is_same = (after.origin, after.erasure) == (before.origin, before.erasure)
    return not before.has_read or (is_same and after.head.position >= before.head.position)


def _positions(cursors: PartitionCursors) -> dict[int, int]:
    return {partition: cursor.head.position for partition, cursor in cursors.items()}


def _between(cursors: PartitionCursors, ends: Mapping[int, int]) -> str:
    """A test, which is never null, for the rows after these cursors and up to these positions."""
    starts = _positions(cursors)
    tests = [
        f"(_partition = {p} AND _position > {starts.get(p, 0)} AND _position <= {end})"
        for p, end in ends.items()
        if end > starts.get(p, 0)
    ]
    return f"(({' OR '.join(tests) or 'false'}) IS TRUE)"


def _report(name: str, found: _Comparison) -> SinkAudit:
    totals = found.rows.groupBy("kind").agg(expr("count(*)"), expr("count_if(is_there)")).collect()
    counts = {kind: count for kind, count, _ in totals}
    findings = {kind: counts[kind] for kind in KINDS if kind in counts}
    examples = {}
    for kind in findings:
        first = found.rows.where(f"kind = '{kind}'").orderBy("_partition", "_position")
        examples[kind] = [
            _example(kind, row) for row in first.limit(EXAMPLES).toArrow().to_pylist()
        ]
    doubt = None
    if (unplaced := counts.get("unplaced")) and not findings:
        doubt = f"It has {counted(unplaced, 'row')} that its cursors do not account for."
    rows = sum(there for *_, there in totals)
    return SinkAudit(name, found.progress.events, rows, findings, examples, doubt)


def _example(kind: str, row: dict[str, Any]) -> str:
    """It has no value of the row, so an erasure need not reach the stored verdict."""
    if row["_partition"] is None or row["_position"] is None:
        return "a row without a position"
    columns = f" ({', '.join(row['columns'])})" if kind == "changed" else ""
    return f"{row['_partition']}:{row['_position']}{columns}"
