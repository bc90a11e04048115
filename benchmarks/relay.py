"""The relay, against a bare producer that has the very same records ready in memory."""

import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from uuid import uuid4

from confluent_kafka import Producer

from benchmarks.stage import LOG, Result, Stage, query, run, timed
from gapless.kafka import properties, record_format
from gapless.kafka.topic import Topic
from gapless.store import open_store

Records = list[tuple[bytes, str, int, list[tuple[str, Any]]]]


def relay(stage: Stage) -> Result:
    with closing(open_store(stage.store)) as store:
        reads = (store.read(LOG, p, 0, head.position) for p, head in store.heads(LOG).items())
        records = [
            (
                event.payload,
                event.stream,
                event.partition,
                record_format.headers(event, LOG, "0" * 16, 1),
            )
            for read in reads
            for event in read
        ]
    with frozen():
        times = stage.race(
            gapless=lambda: _ours(stage, records), bare=lambda: _bare(stage, records)
        )
    rates = [f"{stage.events / seconds:,.0f}" for seconds in times.values()]
    return Result(*times.values(), f"{' against '.join(rates)} events/s")


@contextmanager
def frozen() -> Iterator[None]:
    """The records in memory must not slow either contender's garbage collection."""
    gc.freeze()
    yield
    gc.unfreeze()


def _ours(stage: Stage, records: Records) -> float:
    topic = _new_topic(stage)
    query(stage.store, "DELETE FROM _gapless_notes")
    with stage.project(stage.store, topic.name) as project:
        seconds = timed(lambda: run(project, "relay"))
    _check(topic, records)
    return seconds


def _bare(stage: Stage, records: Records) -> float:
    topic = _new_topic(stage)
    ours = {"queue.buffering.max.messages": len(records), "delivery.report.only.error": True}
    producer = Producer(properties.producer(topic.kafka) | ours)

    def work() -> None:
        for value, key, partition, headers in records:
            producer.produce(topic.name, value, key, partition, headers=headers)
        producer.flush()

    seconds = timed(work)
    _check(topic, records)
    return seconds


def _new_topic(stage: Stage) -> Topic:
    topic = Topic({"bootstrap.servers": stage.bootstrap}, uuid4().hex)
    topic.create(4, 1_000_000)
    return topic


def _check(topic: Topic, records: Records) -> None:
    with closing(topic):
        found = [(r.partition(), r.offset(), r.value()) for r in topic.read(topic.extent().offsets)]
    assert [value for *_, value in sorted(found)] == [value for value, *_ in records]
