"""Compares a source's log with the table that it copies, row by row, on Spark.

The table has no snapshot that matches a position in the log, and may be written meanwhile. So a
row that differs is only a suspect. It counts once the source has read all that the table had when
it was compared, and has stored nothing new for that row.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gapless.connectors.sources import fitting, loading, shape
from gapless.connectors.sources.progress import SourceCheckpoint, SourceProgress
from gapless.connectors.sources.rows import Encoder
from gapless.connectors.sources.sql import SqlTable
from gapless.connectors.sources.table import SourceTable, TableLayout, open_table
from gapless.connectors.sources.to_log import ToLog
from gapless.connectors.sources.values import MAX_SCALE
from gapless.connectors.sources.wal import slot
from gapless.connectors.sources.wal.capture import open_slot
from gapless.core import jobs
from gapless.core.events import ERASED
from gapless.core.lease import holders
from gapless.errors import GaplessError, counted
from gapless.ops.audit.report import EXAMPLES, SourceAudit
from gapless.schema import log_schema
from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.types import Columns, DecimalType
from gapless.tables.context import ProjectContext
from gapless.tables.projections.views import View
from gapless.tables.spark import frames
from gapless.tables.spark.session import translating

CATCH_UP_SECONDS = 120.0
_KEYS_AT_ONCE = 2000
_VERDICT = """CASE WHEN stored IS NULL THEN 'missing' WHEN present IS NULL THEN 'unexpected'
    WHEN stored != present THEN 'altered' END AS verdict"""


def audit_source(project: ProjectContext, spark: SparkSession, name: str) -> SourceAudit:
    settings = project.settings.sources[name]
    log, progress = settings.log or name, _progress(project, name)
    if not progress.loads or progress.load:
        raise GaplessError("It has yet to finish reading its table. Run `gapless run --once`.")
    with ExitStack() as resources, translating():
        table = resources.enter_context(closing(open_table(settings)))
        shape.compare(progress.columns, table.layout).require_consent(name, settings.table)
        encoder = Encoder(_as_stored(table.layout, log_schema.load(project.root, log)), settings)
        heads, output = project.store.heads(log), ToLog(project, name, log)
        spans = [(partition, range(1, head.position + 1)) for partition, head in heads.items()]
        events = frames.from_store(spark, project.store_url, log, spans)
        stored = _latest(events) if _is_latest(project, name) else output.live_rows(events)
        whole = loading.whole(spark, table, settings.connections)
        present = frames.map_batches(
            whole, partial(_payloads, encoder), "key string, payload binary"
        )
        joined = _hashed(stored, "stored").join(_hashed(present, "present"), "key", "full")
        verdicts = joined.selectExpr("key", "present", _VERDICT)
        verdicts = resources.enter_context(frames.pinned(verdicts, eager=True))
        rows = verdicts.where("present IS NOT NULL").count()
        suspects, kept = verdicts.where("verdict IS NOT NULL"), 0
        if not (settings.capture or settings.deletes):
            kept = suspects.where("verdict = 'unexpected'").count()
            suspects = suspects.where("verdict != 'unexpected'")
        if count := suspects.count():
            _await_source(project, name, table, count)
        counts, examples = Counter[str](), dict[str, list[str]]()
        remaining = suspects.toLocalIterator() if count else iter(())
        while some := {row.key: row.verdict for row in islice(remaining, _KEYS_AT_ONCE)}:
            for key, (_, last) in output.last_events(some).items():
                if last.position > heads[last.partition].position:
                    some[key] = "changing"
                elif last.metadata.startswith(ERASED):
                    some[key] = "erased"
            for key, verdict in some.items():
                counts[verdict] += 1
                if verdict not in ("changing", "erased") and counts[verdict] <= EXAMPLES:
                    examples.setdefault(verdict, []).append(key)
    changing, erased = counts.pop("changing", 0), counts.pop("erased", 0)
    return SourceAudit(name, rows, dict(counts), examples, changing, kept, erased=erased)


def _is_latest(project: ProjectContext, name: str) -> bool:
    """Whether `latest.LOG` is meant to equal the table. If not, rows are found by their ids."""
    sources = project.settings.sources
    settings, log = sources[name], sources[name].log or name
    is_alone = sum(not each.topic and (each.log or n) == log for n, each in sources.items()) == 1
    return is_alone and not (settings.stream or settings.type)


def _latest(events: DataFrame) -> DataFrame:
    """`latest.LOG`, by the definition that the audit of tables uses."""
    meta = (f"{name} AS _{name}" for name in ("stream", "type", "time", "partition", "position"))
    rows = View("latest", "", is_latest=True).rows(events.selectExpr("payload", *meta))
    return rows.selectExpr("""IF(_stream = '""', '', _stream) AS key""", "payload")


def _hashed(rows: DataFrame, name: str) -> DataFrame:
    return rows.selectExpr("key", f"xxhash64(payload) AS {name}")


def _as_stored(layout: TableLayout, saved: Columns | None) -> TableLayout:
    """The layout with the log's types. A decimal that the source would widen takes any value."""
    columns = {name: (saved or {}).get(name, of) for name, of in layout.columns.items()}
    for name in layout.unbounded & columns.keys():
        if isinstance(of := fitting.innermost(columns[name]), DecimalType):
            widest = DecimalType(2 * MAX_PRECISION, max(of.scale, MAX_SCALE))
            columns[name] = fitting.with_innermost(columns[name], widest)
    return replace(layout, columns=columns)


def _payloads(encoder: Encoder, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        rows = encoder.rows([column.to_pylist() for column in batch.columns])
        keys = pa.array([row.key for row in rows], pa.string())
        payloads = pa.array([row.payload for row in rows], pa.binary())
        yield pa.record_batch({"key": keys, "payload": payloads})


def _await_source(project: ProjectContext, name: str, table: SourceTable, suspects: int) -> None:
    """Returns once the source has read all that the table has now, and raises if it will not."""
    settings = project.settings.sources[name]
    job = jobs.capture(slot.address(settings)) if settings.capture else jobs.source(name)
    is_running = bool(holders(project.store.notes, job))
    has_read = _goal(project, name, table, is_running)
    deadline = time.monotonic() + CATCH_UP_SECONDS * is_running
    while not ((progress := _progress(project, name)).is_level and has_read(progress)):
        if time.monotonic() >= deadline:
            fix = "See `gapless status`" if is_running else "Run `gapless run --once`"
            raise GaplessError(
                f"The table has changes that the source has yet to read, which may explain "
                f"{counted(suspects, 'differing row')}. {fix}, and audit again."
            )
        time.sleep(0.2)


def _goal(
    project: ProjectContext, name: str, table: SourceTable, is_running: bool
) -> Callable[[SourceProgress], bool]:
    settings = project.settings.sources[name]
    if settings.capture:
        with closing(open_slot(project, name)) as source:
            if is_running:
                lsn = source.mark()
                return lambda progress: bool(progress.wal and progress.wal.lsn >= lsn)
            state = source.state()
            has_unread = state and not state.is_lost and source.has_unread_changes()
            return lambda _: not has_unread
    if settings.poll and isinstance(table, SqlTable) and (top := table.newest(None, table.now())):
        return lambda progress: not table.newest(progress.top, 0.0, top)
    return lambda _: True


def _progress(project: ProjectContext, name: str) -> SourceProgress:
    return SourceCheckpoint(project.store.notes, name).progress
