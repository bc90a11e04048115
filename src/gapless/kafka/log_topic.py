"""A topic that carries a log: it publishes events, and reads their record headers back."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from gapless.core import limits
from gapless.core.events import Head, PartitionHeld, StoredEvent, event_hash
from gapless.errors import GaplessError, InvalidInput
from gapless.kafka import properties, record_format
from gapless.kafka.delivery import flush
from gapless.kafka.record_format import RecordHeader, headers
from gapless.kafka.topic import Topic
from gapless.kafka.truncation import NO_ID

_BUFFER_BYTES, _RECORD_BYTES = 48_000_000, 500  # and so fewer records than librdkafka queues
_BATCH_BYTES = 1_000_000  # librdkafka's default
_MOST_ENVELOPE_BYTES = record_format.ENVELOPE_BYTES + 5 * limits.NAME_BYTES
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_SEARCHED_RECORDS = 1000
"""How many records of a partition are searched for its first event."""


class SeveralLogs(GaplessError):
    """A reader without the store cannot tell which of the logs on a topic is meant."""


class LogTopic(Topic):
    """A log's topic. `identity` is the log's, or empty while it is not known."""

    def __init__(self, kafka: Mapping[str, str], name: str, identity: str = "") -> None:
        super().__init__(kafka, name)
        self.identity, self._cluster_id = identity, ""

    def close(self) -> None:
        super().close()
        self._cluster_id = ""

    def create(self, partitions: int, max_event_bytes: int) -> None:
        """It also refuses a cluster without topic ids, by which a recreated topic is known."""
        super().create(partitions, max_event_bytes)
        if not self._id:
            with self._translating():
                self._describe()
        if self._id == NO_ID:
            self._id = ""  # so that the next call sees an upgrade
            raise InvalidInput(
                f"Kafka at {self.kafka['bootstrap.servers']} gives topic {self.name} no id, so it "
                "is older than version 2.8, which a log needs. Upgrade the brokers, and their "
                "inter.broker.protocol.version."
            )

    def address(self) -> str:
        """Its cluster's id and its name, which stay the same when it is deleted and recreated."""
        if not self._cluster_id:
            with self._translating():
                self._cluster_id = str(self._admin.list_topics(timeout=self._timeout).cluster_id)
        return f"{self._cluster_id} {self.name}"

    def record_headers(self, spans: Mapping[int, range]) -> dict[int, list[RecordHeader]]:
        found: dict[int, list[RecordHeader]] = {partition: [] for partition in spans}
        for record in self.read(spans):
            found[record.partition()].append(record_format.read_header(record, self.identity))
        return found

    def events(self, partition: int, offsets: Sequence[int]) -> dict[int, StoredEvent]:
        """The unchecked events at these offsets, by offset."""
        wanted = set(offsets)
        records = self.read({partition: range(min(wanted, default=0), max(wanted, default=-1) + 1)})
        return {
            record.offset(): event
            for record in records
            if record.offset() in wanted and (event := record_format.event(record))
        }

    def first_record_headers(self) -> dict[int, RecordHeader]:
        """The oldest event, of whatever log, in each partition that has one."""
        unread, found = self.extent().offsets, dict[int, RecordHeader]()
        for count in (1, _SEARCHED_RECORDS):
            spans = {p: span[:count] for p, span in unread.items() if p not in found}
            for partition, read in self.record_headers(spans).items():
                if header := next((each for each in read if each.position), None):
                    found[partition] = header
        return found

    def owner(self) -> str:
        """The identity of the log that the topic begins with. Records of format 1 name none."""
        found = {header.identity for header in self.first_record_headers().values()}
        if len(found - {""}) > 1:
            raise SeveralLogs(
                f"Topic {self.name} holds the events of several logs. Give each its own `topic` in "
                "its project's gapless.toml, and delete this one: its relay publishes it again."
            )
        return "" if "" in found else next(iter(found), "")

    def identity_after_format_1(self) -> str:
        """The identity in a record that continues those of format 1. It may read all the topic."""
        newest: dict[int, Head] = {}
        for record in self.read(self.extent().offsets):
            header, partition = record_format.read_header(record, self.identity), record.partition()
            head = Head(header.position, header.checksum)
            if header.position and not header.identity:
                newest[partition] = head
            elif partition in newest and header.identity and (event := record_format.event(record)):
                before = Head.before(event.position, event_hash(event), event.checksum)
                if newest[partition] in (head, before):
                    return header.identity
        return ""

    def count_of_other_logs(self) -> int:
        """How many events of other logs the topic holds. It reads the whole topic."""
        records = self.read(self.extent().offsets)
        read = (record_format.read_header(record, self.identity) for record in records)
        return sum(header.identity not in ("", self.identity) for header in read)

    def edges(
        self, windows: Mapping[int, tuple[range, tuple[int, int]]]
    ) -> dict[int, list[RecordHeader]]:
        """Each range's first and last header, if one leader wrote both with these timestamps."""
        if self.kafka.get(properties.UNSAFE):  # an acknowledgement may then mean nothing
            return {}
        firsts, lasts = (
            {r.partition(): r for r in self.read({p: w[0][end] for p, w in windows.items()})}
            for end in (slice(1), slice(-1, None))
        )
        found = {}
        for partition in firsts.keys() & lasts.keys():
            pair = firsts[partition], lasts[partition]
            is_ours = tuple(record.timestamp()[1] for record in pair) == windows[partition][1]
            epochs = {record.leader_epoch() for record in pair}
            if is_ours and len(epochs) == 1 and None not in epochs:
                found[partition] = [record_format.read_header(each, self.identity) for each in pair]
        return found

    def publish(
        self, events: Iterable[StoredEvent], log: str, epoch: int, erasures: Mapping[int, int] = {}
    ) -> int:
        """Return the events' timestamp once Kafka has acknowledged them. It may still lose them.

        `PartitionHeld` is raised only once all events before the one it names are acknowledged.
        """
        now = time.time_ns() // 1_000_000
        failures, name, identity = self._failures, self.name, self.identity
        # librdkafka does not split a batch that the topic finds too large.
        batch = min(_BATCH_BYTES, self._record_bytes * 19 // 20)
        sizes = {"delivery.timeout.ms": "15000", "message.max.bytes": "70000000"}
        ours = {"delivery.report.only.error": True, "on_delivery": lambda e, _: failures.append(e)}
        with self._translating("Write"):
            settings = sizes | {"batch.size": str(batch)} | properties.producer(self.kafka) | ours
            producer = self._producer = self._producer or properties.make(Producer, settings)
            produce, room, fitting = producer.produce, _BUFFER_BYTES, batch - _MOST_ENVELOPE_BYTES
            try:
                for event in events:
                    size = len(event.payload) + 4 * len(event.metadata)
                    if size > fitting:  # it goes alone, so that nothing follows a refusal
                        flush(producer, failures)
                    # The arguments are positional, since keywords take a fifth of the call's time.
                    tags = headers(event, log, identity, epoch, erasures.get(event.partition, 0))
                    produce(
                        name, event.payload, event.stream, event.partition, None, None, now, tags
                    )
                    room -= size + _RECORD_BYTES
                    if size > fitting:
                        self._flush_large(producer, failures, log, event)
                    elif room < 0:
                        flush(producer, failures)
                        room = _BUFFER_BYTES
            except PartitionHeld:
                producer.flush(15)
                raise
            flush(producer, failures)
        return now

    def _record_hash(self, record: Any) -> int:
        # Spark would skip a newer format, so it is refused here: every window ends in such a read.
        record_format.read_header(record, self.identity)
        return record_format.record_hash(record)

    def _flush_large(
        self, producer: Any, failures: list[KafkaError], log: str, event: StoredEvent
    ) -> None:
        try:
            flush(producer, failures)
        except KafkaException as error:
            if (code := error.args[0].code()) not in _TOO_LARGE:
                raise
            setting = "max.message.bytes" if code == _TOO_LARGE[0] else "segment.bytes"
            raise PartitionHeld(
                f"The event at {log} {event.partition}:{event.position}, with a payload of "
                f"{len(event.payload):,} bytes, is too large for topic {self.name}, so its "
                f"partition waits. Raise the topic's {setting} to the log's max_event_bytes.",
                event.partition,
                event.position,
            ) from None
