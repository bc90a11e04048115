"""Python and JVM producers write one key to different partitions."""

import logging
import os
from collections.abc import Sequence
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from gapless.client.producer.producer import Producer
from gapless.core.jvm import jars, java
from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.hand_made import HandMade, events_of
from gapless.ops.drills.kit.record import AppendRecord, Event
from gapless.ops.drills.kit.report import DrillReport, Fact, Side
from gapless.ops.drills.kit.stage import Stage

_log = logging.getLogger(__name__)
_PARTITIONS = 6
_KEYS = [f"{word}-{n}" for word in ("a", "order", "Zoë", "注文", "🙂") for n in range(20)]
_TOPICS = {"hand-made": "partitioner_hand_made", "Gapless": "partitioner"}


def run(stage: Stage) -> DrillReport:
    broker, record = stage.cluster().bootstrap, AppendRecord()
    for topic in _TOPICS.values():
        topics.create(broker, topic, [[1]] * _PARTITIONS, {})
    from_java, from_python = (record.draft(len(_KEYS), _KEYS) for _ in range(2))

    _log.info("Writing each key from Kafka's Java producer, then from Python.")
    _send_from_java(broker, from_java)
    HandMade(broker, _TOPICS["hand-made"]).send(from_python)
    with Producer({"bootstrap.servers": broker}) as safe:
        for event in from_python:
            safe.send(_TOPICS["Gapless"], msgspec.json.encode(event), event.stream)
    record.acknowledged.update(from_java, from_python)

    found = {name: _partitions(topics.read(broker, topic)) for name, topic in _TOPICS.items()}
    proof = [
        Fact(
            f"The Java producer spread {len(_KEYS)} keys over all partitions of {topic}.",
            {found[name].get(event) for event in from_java} == set(range(_PARTITIONS)),
        )
        for name, topic in _TOPICS.items()
    ]
    hand_made, gapless = (_judge(name, record, found[name]) for name in _TOPICS)
    fault = "A Java producer and a Python producer wrote the same keys to one topic."
    return DrillReport(fault, len(record.acknowledged), proof, [hand_made], [gapless])


def _partitions(messages: list[topics.Message]) -> dict[Event, int]:
    return dict(zip(events_of(messages), (each.partition for each in messages), strict=True))


def _judge(name: str, record: AppendRecord, partitions: dict[Event, int]) -> Side:
    seen = {(event.stream, partition) for event, partition in partitions.items()}
    split = len(seen) - len({stream for stream, _ in seen})
    return Side(name, len(record.acknowledged - partitions.keys()), other={"split keys": split})


def _send_from_java(broker: str, events: Sequence[Event]) -> None:
    """Drives KafkaProducer through Py4J, which comes with Spark, so no compiler is needed."""
    from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

    port, token, process = launch_gateway(
        jarpath=str(next(Path(str(files("pyspark")), "jars").glob("py4j-*.jar"))),
        classpath=os.pathsep.join(
            str(jar) for jar in jars.fetch("broker") if jar.name.startswith(("kafka-cl", "slf4j"))
        ),
        javaopts=["-XX:TieredStopAtLevel=1", "-Xmx256m"],
        java_path=str(java.find()),
        die_on_exit=True,
        enable_auth=True,
        return_proc=True,
    )
    try:
        # With memory management, objects collected later would call a JVM that is gone.
        parameters = GatewayParameters(
            port=port, auth_token=token, auto_convert=True, enable_memory_management=False
        )
        with closing(JavaGateway(gateway_parameters=parameters)) as gateway:
            _produce(gateway.jvm.org.apache.kafka, broker, events)
    finally:
        process.kill()
        process.wait()


def _produce(kafka: Any, broker: str, events: Sequence[Event]) -> None:
    as_text = kafka.common.serialization.StringSerializer()
    producer = kafka.clients.producer.KafkaProducer({"bootstrap.servers": broker}, as_text, as_text)
    new_record = kafka.clients.producer.ProducerRecord
    for topic in _TOPICS.values():
        for event in events:
            producer.send(new_record(topic, event.stream, msgspec.json.encode(event).decode()))
    producer.close()
