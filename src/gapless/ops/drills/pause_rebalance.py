"""A paused consumer gains partitions in a rebalance, and handles their records."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import msgspec
from confluent_kafka import Consumer

from gapless.client.consumer.consumer import consumer
from gapless.kafka.properties import make
from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.hand_made import HandMade
from gapless.ops.drills.kit.record import AppendRecord, Event
from gapless.ops.drills.kit.report import DrillReport, Fact, Side
from gapless.ops.drills.kit.stage import Stage, wait_for

_log = logging.getLogger(__name__)
_TOPIC, _PARTITIONS = "pause_rebalance", 4
_CHANCE_SECONDS = 2.0
"""How long Gapless gets to misbehave after every plain client has."""
_CLASSIC = {"heartbeat.interval.ms": 200}
_PROTOCOLS: dict[str, dict[str, Any]] = {
    "eager": _CLASSIC | {"partition.assignment.strategy": "range"},
    "cooperative": _CLASSIC | {"partition.assignment.strategy": "cooperative-sticky"},
    "KIP-848": {"group.protocol": "consumer"},
}


class _Plain:
    """A hand-made consumer, which pauses its assigned partitions and keeps polling."""

    def __init__(self, kafka: dict[str, Any], group: str, handle: Callable[[Any], None]) -> None:
        settings = kafka | {"group.id": group, "auto.offset.reset": "earliest"}
        self._client: Any = make(Consumer, settings)
        self._client.subscribe([_TOPIC])
        self._handle, self._stopping, self._partitions = handle, False, 0
        self._requests: queue.Queue[Callable[[Any], None]] = queue.Queue()

    def run(self) -> None:
        """Only this thread may call the client."""
        with closing(self._client):
            while not self._stopping:
                if not self._requests.empty():
                    self._requests.get()(self._client.assignment())
                    self._requests.task_done()
                if (message := self._client.poll(0.1)) is not None and not message.error():
                    self._handle(message.value())
                self._partitions = len(self._client.assignment())

    def stop(self) -> None:
        self._stopping = True

    def pause(self) -> None:
        self._requests.put(self._client.pause)
        wait_for("a plain client to pause", lambda: not self._requests.unfinished_tasks)

    def resume(self) -> None:
        self._requests.put(self._client.resume)

    def partitions(self) -> int:
        return self._partitions


class _Safe:
    def __init__(self, kafka: dict[str, Any], group: str, handle: Callable[[Any], None]) -> None:
        own = consumer(topics=[_TOPIC], group=group)(lambda record: handle(record.value))
        self.run, self.stop = lambda: own.run(kafka), own.stop
        self.pause, self.resume = own.pause, own.resume
        self.partitions = lambda: len(own.status().partitions)


class _Group:
    """A consumer group of two members, of which one stays and one leaves."""

    def __init__(self, kind: type[_Plain | _Safe], protocol: str, broker: str) -> None:
        self.name = f"{'Gapless' if kind is _Safe else 'hand-made'}, {protocol}"
        self.handled: list[Event] = []
        kafka = topics.client(broker) | _PROTOCOLS[protocol]
        self.stayer, self.leaver = members = [
            kind(kafka, self.name.replace(", ", "-"), self._handle) for _ in range(2)
        ]
        self._threads = [threading.Thread(target=member.run) for member in members]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self.stayer.stop()
        self.leaver.stop()
        for thread in self._threads:
            thread.join()

    def is_shared(self) -> bool:
        return self.stayer.partitions() == self.leaver.partitions() == _PARTITIONS // 2

    def _handle(self, value: bytes) -> None:
        self.handled.append(msgspec.json.decode(value, type=Event))


def run(stage: Stage) -> DrillReport:
    broker, record = stage.cluster().bootstrap, AppendRecord()
    topics.create(broker, _TOPIC, [[1]] * _PARTITIONS, {})
    with ExitStack() as running:
        plain, safe = (
            [running.enter_context(closing(_Group(kind, each, broker))) for each in _PROTOCOLS]
            for kind in (_Plain, _Safe)
        )
        groups = plain + safe
        wait_for("two members in each group", lambda: all(g.is_shared() for g in groups))

        _log.info("Pausing one member of each group, and taking the other away.")
        for group in groups:
            group.stayer.pause()
            group.leaver.stop()
        wait_for(
            "the rebalances", lambda: all(g.stayer.partitions() == _PARTITIONS for g in groups)
        )
        record.write(400, HandMade(broker, _TOPIC, {"enable.idempotence": True}).send)
        wait_for("the plain clients to break their pause", lambda: all(g.handled for g in plain))
        time.sleep(_CHANCE_SECONDS)
        while_paused = {group: len(group.handled) for group in groups}
        owned = {group.name: group.stayer.partitions() for group in groups}
        proof = [
            Fact(f"{name}: the paused member went from 2 partitions to {n}.", n == _PARTITIONS)
            for name, n in owned.items()
        ]

        _log.info("Resuming.")
        for group in groups:
            group.stayer.resume()
        wait_for("every record", lambda: all(record.acknowledged <= set(g.handled) for g in groups))

    def judge(group: _Group) -> Side:
        side = record.judge(group.name, group.handled, len(group.handled))
        paused = {"while paused": while_paused[group]}
        return msgspec.structs.replace(side, other=side.other | paused)

    return DrillReport(
        "A member was paused, the other left its group, and then records were written.",
        len(record.acknowledged),
        proof,
        list(map(judge, plain)),
        list(map(judge, safe)),
    )
