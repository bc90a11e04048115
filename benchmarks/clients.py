"""The safe clients against bare confluent-kafka loops, on the same records and headers.

    python benchmarks/clients.py [--records N] [--runs N] [--bootstrap HOST:PORT]

Contenders take turns. A consumer is timed from its first record to its last, which leaves out
joining the group. CPU time is that of this process, with librdkafka's threads.
"""

import argparse
import gc
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import confluent_kafka
import msgspec

from gapless.client.consumer.consumer import consumer
from gapless.client.producer.producer import Producer
from gapless.core.events import Append, Head, NewEvent
from gapless.kafka import record_format
from gapless.kafka.local.cluster import Cluster
from gapless.ops.drills.kit import topics
from gapless.store.sequencing import Sequencer

Times = tuple[float, float]
Outgoing = list[tuple[bytes, bytes, list[tuple[str, Any]]]]
PRODUCER = {"enable.idempotence": True, "partitioner": "murmur2_random", "compression.type": "lz4"}


def clocks() -> Times:
    return time.perf_counter(), time.process_time()


def since(start: Times) -> Times:
    return time.perf_counter() - start[0], time.process_time() - start[1]


class Tally:
    """What every consumer does with a record's payload: it checks the order, and sums."""

    def __init__(self, count: int) -> None:
        self.count, self.seen, self.cents = count, 0, 0

    def add(self, payload: dict[str, Any]) -> None:
        assert payload["number"] == self.seen
        if not self.seen:
            self.start = clocks()
        self.seen += 1
        self.cents += payload["cents"]
        if self.seen == self.count:
            self.times = since(self.start)

    def result(self) -> Times:
        assert self.cents == sum(number % 997 for number in range(self.count))
        return self.times


def records(count: int) -> Outgoing:
    """A log's records: 7 headers, and about 130 bytes of JSON."""
    sequencer = Sequencer("bench", {0: Head()}, {}, {}, now=time.time_ns() // 1000)
    for n in range(count):
        payload = {"number": n, "cents": n % 997, "country": "Iceland", "note": "x" * 64}
        event = NewEvent(str(uuid.uuid4()), "OrderPaid", msgspec.json.encode(payload))
        sequencer.take(Append(f"order-{n % 1000}", [event]), 0)
    return [
        (e.stream.encode(), e.payload, record_format.headers(e, "bench", "0" * 16, 0))
        for e in sequencer.added
    ]


def new_topic(broker: str) -> str:
    name = f"bench_{uuid.uuid4().hex[:10]}"
    topics.create(broker, name, [[1]], {})
    return name


def bare_producer(broker: str, topic: str, outgoing: Outgoing) -> Times:
    producer = confluent_kafka.Producer(
        topics.client(broker) | PRODUCER | {"delivery.report.only.error": True}
    )
    errors: list[object] = []
    report, start = lambda error, _: errors.append(error), clocks()
    for key, value, headers in outgoing:
        while True:
            try:
                producer.produce(topic, value, key, on_delivery=report, headers=headers)
                break
            except BufferError:
                producer.poll(0.005)
    assert producer.flush(600) == 0
    assert not errors
    return since(start)


def safe_producer(broker: str, topic: str, outgoing: Outgoing) -> Times:
    with Producer({"bootstrap.servers": broker}, timeout=600) as producer:
        start = clocks()
        for key, value, headers in outgoing:
            producer.send(topic, value, key, headers)
        producer.flush()
        return since(start)


def produce(send: Callable[..., Times], broker: str, outgoing: Outgoing) -> Times:
    topic = new_topic(broker)
    times = send(broker, topic, outgoing)
    found = topics.read(broker, topic)
    assert [message.value for message in found] == [value for _, value, _ in outgoing]
    assert all(len(message.headers) == len(record_format.HEADERS) for message in found)
    return times


def bare_consumer(broker: str, topic: str, count: int) -> Times:
    """Batched, with automatic commits, and without librdkafka's one-second fetch back-off."""
    tally, decode = Tally(count), msgspec.json.decode
    settings = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest"}
    tuned = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}

    def handle(key: bytes, value: bytes, headers: list[Any]) -> None:
        tally.add(decode(value))

    client: Any = confluent_kafka.Consumer(topics.client(broker) | settings | tuned)
    with closing(client):
        client.subscribe([topic])
        while tally.seen < count:
            for message in client.consume(min(2000, count - tally.seen), 0.05):
                assert not message.error()
                handle(message.key(), message.value(), message.headers())
    return tally.result()


def foreign_consumer(broker: str, topic: str, count: int) -> Times:
    tally, decode = Tally(count), msgspec.json.decode
    own = consumer(topics=[topic], group=uuid.uuid4().hex)(lambda r: tally.add(decode(r.value)))
    own.run({"bootstrap.servers": broker}, once=True)
    return tally.result()


def log_consumer(broker: str, topic: str, count: int) -> Times:
    tally = Tally(count)
    own = consumer(topic, group=uuid.uuid4().hex)(lambda event: tally.add(event))
    own.run({"bootstrap.servers": broker}, once=True)
    return tally.result()


def compare(contenders: dict[str, Callable[[], Times]], count: int, runs: int) -> None:
    """The first contender is the baseline."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(runs)]
    medians = {
        name: [statistics.median(each[name][clock] for each in rounds) for clock in (0, 1)]
        for name in contenders
    }
    base_wall, base_cpu = next(iter(medians.values()))
    for name, (wall, cpu) in medians.items():
        print(
            f"{name:24} {count / wall:9,.0f} records/s {base_wall / wall:5.0%}"
            f"   {cpu / count * 1e6:5.1f} µs of CPU each {base_cpu / cpu:5.0%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--bootstrap", help="A broker to use instead of a throw-away one.")
    options = parser.parse_args()
    count, outgoing = options.records, records(options.records)
    gc.freeze()  # or each collection would walk the prepared records
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        broker = options.bootstrap or resources.enter_context(Cluster(folder)).bootstrap
        topic = new_topic(broker)
        bare_producer(broker, topic, outgoing)
        producers = {"bare producer": bare_producer, "Producer": safe_producer}
        consumers = {
            "bare consumer": bare_consumer,
            "consumer, foreign topic": foreign_consumer,
            "consumer, log": log_consumer,
        }
        for contenders in (
            {name: partial(produce, send, broker, outgoing) for name, send in producers.items()},
            {name: partial(read, broker, topic, count) for name, read in consumers.items()},
        ):
            compare(contenders, count, options.runs)


if __name__ == "__main__":
    main()
