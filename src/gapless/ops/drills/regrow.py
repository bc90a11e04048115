"""After a power cut, new records pass the saved offsets before the readers return."""

import logging
import time
from pathlib import Path

import msgspec
from pyspark.sql import DataFrame

from gapless.ops.drills.kit import power, topics
from gapless.ops.drills.kit.deployment import Deployment
from gapless.ops.drills.kit.hand_made import HandMade
from gapless.ops.drills.kit.record import AppendRecord, Event
from gapless.ops.drills.kit.report import DrillReport, Fact
from gapless.ops.drills.kit.stage import Stage
from gapless.tables.spark import session

_log = logging.getLogger(__name__)
_FLUSHED, _UNFLUSHED, _AFTER = 1000, 200, 400
_BATCH = 500


def run(stage: Stage) -> DrillReport:
    cluster, record = stage.cluster(3), AppendRecord()
    bootstrap, names = cluster.bootstrap, ["regrow_hand_made", "regrow"]
    topics.create(bootstrap, names[0], [cluster.brokers] * 2, {"min.insync.replicas": "2"})
    hand_made = HandMade(bootstrap, names[0], {"enable.idempotence": True})
    job = _StreamingJob(bootstrap, hand_made.topic, stage.folder("checkpoint"))
    kafka = {"bootstrap.servers": bootstrap}
    with Deployment(stage, names[1], kafka, batch_events=_BATCH) as gapless:
        record.write(_FLUSHED, hand_made.send, gapless.append)
        gapless.wait_applied(record)
        flushed = {name: topics.ends(topics.read(bootstrap, name)) for name in names}
        record.write(_UNFLUSHED, hand_made.send, gapless.append)
        job.catch_up()
        gapless.wait_applied(record)
        gapless.stop_projectors()
        before = topics.snapshot(bootstrap, names)

        _log.info("Cutting the power, and writing on while the readers are away.")
        power.blackout(cluster, flushed)
        record.write(_AFTER, hand_made.send, gapless.append)
        gapless.wait_relayed()
        regrown = [_regrowth(bootstrap, name, before[name]) for name in names]

        returned = time.monotonic()
        gapless.start_projectors()
        sides = gapless.sides(record, since=returned, reread_limit=2 * _UNFLUSHED + _BATCH)
    job.catch_up()
    return DrillReport(
        "All three brokers lost their tail, and the logs grew back before the readers returned.",
        len(record.acknowledged),
        [*topics.losses(bootstrap, before), *regrown],
        [record.judge("Structured Streaming", job.applied, reads=len(job.applied))],
        sides,
    )


class _StreamingJob:
    """A textbook job: a checkpoint, `failOnDataLoss`, and a sink that takes each batch id once."""

    def __init__(self, bootstrap: str, topic: str, checkpoint: Path) -> None:
        self._options = {
            "kafka.bootstrap.servers": bootstrap,
            "subscribe": topic,
            "startingOffsets": "earliest",
            "failOnDataLoss": "true",
        }
        self._checkpoint = checkpoint
        self._batches: dict[int, list[Event]] = {}

    @property
    def applied(self) -> list[Event]:
        return [event for batch in self._batches.values() for event in batch]

    def catch_up(self) -> None:
        with session.translating():
            records = session.start({}).readStream.format("kafka").options(**self._options).load()
            writer = records.writeStream.option("checkpointLocation", str(self._checkpoint))
            writer.foreachBatch(self._apply).trigger(availableNow=True).start().awaitTermination()

    def _apply(self, batch: DataFrame, id: int) -> None:
        values = batch.select("value").toArrow()["value"].to_pylist()
        self._batches[id] = [msgspec.json.decode(value, type=Event) for value in values]


def _regrowth(bootstrap: str, topic: str, before: list[topics.Message]) -> Fact:
    ends = topics.ends(topics.read(bootstrap, topic))
    has_passed = all(ends[partition] > saved for partition, saved in topics.ends(before).items())
    return Fact(f"Every partition of {topic} has grown past the saved offset.", has_passed)
