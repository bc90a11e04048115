"""Undecoded events as DataFrames, with the columns of `StoredEvent`, from wherever they are."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial, reduce
from typing import TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from gapless.core.erased import IS_MARKED_SQL, NUMBER_AT
from gapless.core.events import CORRECTION_DIGITS, ERASED, EVENT_HASH_SQL, StoredEvent
from gapless.kafka import java_client, record_format
from gapless.store import arrow, open_store
from gapless.tables.spark import tasks

Events: TypeAlias = DataFrame | pa.Table
"""A few events stay on the driver as Arrow, so that they can go into plans that exist already."""
MapBatches: TypeAlias = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]

FIELDS = StoredEvent.__struct_fields__
PLACE = ("partition", "position", "stream", "checksum")
_EVENTS_PER_TASK = 100_000


def _digest(first: str) -> str:
    """`events.digest`, in Spark SQL."""
    digits = f"try_cast(substring(metadata, {len(ERASED) + 1}, {CORRECTION_DIGITS}) AS bigint)"
    metadata = f"IF({IS_MARKED_SQL}, substring(metadata, {NUMBER_AT}), metadata)"
    texts = (first, "stream", "id", "type", "content_type", metadata, "payload")
    joined = ", X'00', ".join(f"cast({text} AS binary)" for text in texts)
    correction = f"IF({IS_MARKED_SQL}, coalesce({digits}, 0), 0)"
    return f"((xxhash64(concat({joined})) & {2**63 - 1}) ^ {correction})"


_EVENT_HASH = partial(EVENT_HASH_SQL.format, xor="^", position="position", version="version")
EVENT_HASH = _EVENT_HASH(digest=_digest("concat_ws(' ', int(ends_append), time, schema_version)"))
"""The function `events.event_hash` in Spark SQL, over the columns of `StoredEvent`."""
READ_EVENT_HASH = _EVENT_HASH(digest="digest")
"""The same for a frame from Kafka, which has hashed its records' own bytes."""


def from_kafka(
    spark: SparkSession, kafka: Mapping[str, str], topic: str, spans: Mapping[int, range]
) -> DataFrame:
    """Adds `offset`, `identity`, `epoch`, `erasure` and `digest`. A stray has no position."""
    spans = {partition: span for partition, span in spans.items() if span}
    if not spans:
        extras = ("0L AS offset", "'' AS identity", "0L AS epoch", "0L AS erasure", "0L AS digest")
        return of(spark, []).selectExpr("*", *extras)
    options = {
        **java_client.READING,
        **java_client.spark_options(kafka),
        "kafkaConsumer.pollTimeoutMs": "10000",
        "fetchOffset.numRetries": "1",
        "assign": json.dumps({topic: list(spans)}),
        "startingOffsets": json.dumps({topic: {p: span.start for p, span in spans.items()}}),
        "endingOffsets": json.dumps({topic: {p: span.stop for p, span in spans.items()}}),
        "includeHeaders": "true",
        "failOnDataLoss": "false",  # positions show every loss; this option misses some
    }
    if len(spans) < (cores := spark.sparkContext.defaultParallelism):
        options["minPartitions"] = str(cores)
    records = spark.read.format("kafka").options(**options).load()
    is_old = "substring(header, 1, 2) = cast('1 ' AS binary)"
    start = f"IF({is_old}, {record_format.BODY[1]}, {record_format.BODY[2]})"
    rest = f"substring(body, {record_format.HASHED})"
    parts = records.selectExpr(
        "cast(partition AS bigint) AS partition",
        "offset",
        f"{_header(record_format.HEADER)} AS header",
        "cast(key AS string) AS stream",
        f"cast({_header('ce_id')} AS string) AS id",
        f"cast({_header('ce_type')} AS string) AS type",
        f"cast({_header('content-type')} AS string) AS content_type",
        f"coalesce(cast({_header(record_format.METADATA)} AS string), '') AS metadata",
        "coalesce(value, X'') AS payload",
    ).selectExpr("*", f"substring(header, {start}) AS body")
    address = {name: _text("header", *span) for name, span in record_format.ADDRESS.items()}
    is_addressed = (
        f"substring(header, 1, 2) = cast('{record_format.FORMAT} ' AS binary) "
        f"AND try_cast({address['partition']} AS bigint) = partition"
    )
    timed = f"cast(substring(body, {record_format.HASHED + 2}) AS string)"
    made = {
        "identity": f"IF({is_old}, '', {address['identity']})",
        "position": f"IF({is_old} OR {is_addressed}, {_number('position')}, NULL)",
        "version": _number("version"),
        "schema_version": f"substring({timed}, instr({timed}, ' ') + 1)",
        "time": f"try_cast(substring_index({timed}, ' ', 1) AS bigint)",
        "ends_append": f"substring(body, {record_format.HASHED}, 1) <=> X'31'",
        "checksum": f"coalesce({_number('checksum')}, -1)",
        "epoch": f"coalesce({_number('epoch')}, 0)",
        "erasure": f"IF({is_old}, 0, coalesce(try_cast({address['erasure']} AS bigint), 0))",
        "digest": _digest(rest),
    }
    names = (*FIELDS, "offset", "identity", "epoch", "erasure", "digest")
    return parts.selectExpr(*(f"{made.get(name, name)} AS {name}" for name in names))


def from_store(
    spark: SparkSession,
    url: str,
    log: str,
    spans: Iterable[tuple[int, range]],
    decoding: tasks.Decoding | None = None,
) -> DataFrame:
    """Reads these ranges from the store on the executors, which verify their checksums."""
    pieces, count = _store_pieces(url, log, spans)
    if not pieces:
        return decoding.decoder.decode(of(spark, [])) if decoding else of(spark, [])
    return tasks.frame(spark, pieces, count, decoding)


def hashes_from_store(
    spark: SparkSession, url: str, log: str, spans: Iterable[tuple[int, range]]
) -> DataFrame:
    """As `from_store`, but only the columns `PLACE` and each event's `hash` reach the JVM."""
    pieces, count = _store_pieces(url, log, spans)
    return tasks.finished(spark, pieces, max(1, count), _with_hashes)


def table(events: Sequence[StoredEvent]) -> pa.Table:
    return pa.Table.from_batches([arrow.batch(events)])


def of(spark: SparkSession, events: Sequence[StoredEvent] | Events) -> DataFrame:
    if isinstance(events, DataFrame):
        return events
    return spark.createDataFrame(events if isinstance(events, pa.Table) else table(events))


def union(spark: SparkSession, parts: Iterable[Events | None]) -> Events | None:
    if not (present := [each for each in parts if each is not None]):
        return None
    if all(isinstance(each, pa.Table) for each in present):
        return pa.concat_tables(present)
    return reduce(lambda a, b: a.unionByName(b), (of(spark, each) for each in present))


def collect(frame: DataFrame) -> list[StoredEvent]:
    columns = frame.select(*FIELDS).toArrow().columns
    return [StoredEvent(*row) for row in zip(*(each.to_pylist() for each in columns), strict=True)]


def map_batches(frame: DataFrame, work: MapBatches, schema: StructType | str) -> DataFrame:
    """As `mapInArrow`, which cannot take a column with a dot in its name."""
    numbered = frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))
    return numbered.mapInArrow(partial(_with_names, work, frame.columns), schema)


def _with_names(
    work: MapBatches, names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    return work(batch.rename_columns(names) for batch in batches)


def matching(frame: DataFrame, wanted: pa.Table, how: str = "semi") -> DataFrame:
    """The rows whose values are in a table of the driver's; with "anti", the other rows."""
    if not wanted.num_rows:
        return frame if how == "anti" else frame.limit(0)
    small = frame.sparkSession.createDataFrame(wanted).hint("broadcast")
    return frame.join(small, wanted.column_names, how)


@contextmanager
def pinned(frame: DataFrame, *, eager: bool = False) -> Iterator[DataFrame]:
    """The frame, computed once.

    Unlike a cache, it fails when a block is lost and never computes it again. A second read of
    Kafka could give other records than those that were checked.
    """
    fixed = frame.localCheckpoint(eager=eager)
    try:
        yield fixed
    finally:
        with suppress(Exception):  # the JVM may be gone, and the blocks with it
            fixed._jdf.logicalPlan().rdd().unpersist(False)


@contextmanager
def global_view(frame: DataFrame, name: str) -> Iterator[str]:
    """The frame under a name that every session can read, in `global_temp`."""
    frame.createGlobalTempView(f"gapless_{name}")
    try:
        yield f"gapless_{name}"
    finally:
        with suppress(Exception):
            frame.sparkSession.catalog.dropGlobalTempView(f"gapless_{name}")


def _store_pieces(
    url: str, log: str, spans: Iterable[tuple[int, range]]
) -> tuple[list[tasks.Piece], int]:
    """Returns the number of tasks too."""
    ranges = [
        (partition, span[start : start + _EVENTS_PER_TASK])
        for partition, span in spans
        for start in range(0, len(span), _EVENTS_PER_TASK)
    ]
    count = min(len(ranges), 1 + 2 * sum(len(span) for _, span in ranges) // _EVENTS_PER_TASK)
    return [partial(_read_store, url, log, *each) for each in ranges], count


def _with_hashes(events: pa.Table) -> pa.Table:
    hashes = pa.chunked_array(map(arrow.hashes, events.to_batches()), pa.int64())
    return events.select(PLACE).append_column("hash", hashes)


def _read_store(url: str, log: str, partition: int, positions: range) -> Iterator[pa.RecordBatch]:
    with closing(open_store(url, existing=True)) as store:
        yield from arrow.read(store, log, partition, positions.start - 1, positions.stop - 1)


def _header(name: str) -> str:
    """A header's value, found by index alone. The checksum shows whether it was the right one."""
    return f"get(headers, {(*record_format.HEADERS, record_format.METADATA).index(name)}).value"


def _number(name: str) -> str:
    return f"try_cast({_text('body', *record_format.NUMBERS[name])} AS bigint)"


def _text(column: str, start: int, width: int) -> str:
    return f"cast(substring({column}, {start}, {width}) AS string)"
