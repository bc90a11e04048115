"""A table's rows, client and thread in one process."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from gapless.client.topics import reader
from gapless.core.backoff import Backoff
from gapless.errors import Denied, GaplessError, Unavailable
from gapless.kafka.failures import translate
from gapless.kafka.topic import Topic, poll_batch
from gapless.kafka.truncation import TopicLayout

_log = logging.getLogger(__name__)
_CHECK_SECONDS = 5.0


class _Stale(Exception):
    """The view may differ from the topic in a way that reading further would not repair."""


class View:
    """Follows a compacted topic, and loads it again when it may have missed a record.

    A tombstone stays for delete.retention.ms after it was written, or longer. So none was missed
    if everything written before some moment has been read within that time of the moment before.
    """

    def __init__(self, topic: str, kafka: Mapping[str, str]) -> None:
        self.topic, self._kafka = topic, kafka
        self.reloads = 0
        self.rows: dict[bytes, bytes] = {}
        self.is_inherited = False
        """Whether the rows are still those of the process that forked this one."""
        self._failure: GaplessError | None = None
        self._change = threading.Condition()
        self._asked = self._answered = 0
        """`wait` increments the first. The second follows once all earlier records are read."""
        self.is_loaded = self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="gapless-table", daemon=True)

    def start(self) -> None:
        self._client = reader(self._kafka)
        self._thread.start()

    def wait(self, timeout: float = 60) -> None:
        with self._change:
            self._asked = asked = self._asked + 1
            self._change.wait_for(
                lambda: self._answered >= asked or isinstance(self._failure, Denied), timeout
            )
            if self._answered >= asked:
                return
        raise self._failure or Unavailable(
            f"The table of {self.topic} has not caught up within {timeout:g} s. Wait longer, "
            f"or check the brokers at {self._kafka['bootstrap.servers']}."
        )

    def close(self) -> None:
        self._is_closed = True
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        failures = 0
        with Topic(self._kafka, self.topic) as topic, closing(self._client):
            while not self._is_closed:
                try:
                    self._follow(topic)
                except _Stale as reason:
                    _log.warning("Table %s is loaded again: %s.", self.topic, reason)
                except (GaplessError, KafkaException) as error:
                    failures = 1 if self.is_loaded else failures + 1
                    self._note(error)
                    time.sleep(Backoff(longest=1).delay(failures))
                self.reloads += self.is_loaded and not self._is_closed
                self.is_loaded = False

    def _follow(self, topic: Topic) -> None:
        """Load the topic into new rows, show them once they are complete, and keep them current."""
        rows: dict[bytes, bytes] = {}
        retention = int(topic.config()["delete.retention.ms"]) / 1000
        first = topic.extent()
        offsets = {partition: kept.start for partition, kept in first.offsets.items()}
        self._client.unassign()
        self._client.assign([TopicPartition(self.topic, *each) for each in offsets.items()])
        safe_until = time.time() + retention  # the wall clock, which also runs during a suspend
        while not self._is_closed:
            began, asked = time.time(), self._asked
            ends = self._ends(topic, first, offsets)
            while ends and any(offsets[partition] < end for partition, end in ends.items()):
                self._read(rows, offsets)
                if self._is_closed or time.time() > safe_until:
                    break
            if time.time() > safe_until:
                raise _Stale("it was behind for longer than the topic keeps tombstones")
            if ends and not self._is_closed:
                safe_until = began + retention
                with self._change:
                    self.rows, self.is_loaded, self._answered = rows, True, asked
                    self._failure, self.is_inherited = None, False
                    self._change.notify_all()
            pause = min(_CHECK_SECONDS, retention / 4)
            while time.time() < began + pause and asked == self._asked and not self._is_closed:
                self._read(rows, offsets)

    def _ends(self, topic: Topic, first: TopicLayout, offsets: dict[int, int]) -> dict[int, int]:
        """The end offsets, or none during an outage, which by itself is no reason to reload."""
        try:
            now = topic.extent()
        except Unavailable as error:
            self._note(error)
            time.sleep(0.1)
            return {}
        if now.id != first.id or now.offsets.keys() != offsets.keys():
            raise _Stale("the topic was recreated, or has new partitions")
        return {partition: kept.stop for partition, kept in now.offsets.items()}

    def _read(self, rows: dict[bytes, bytes], offsets: dict[int, int]) -> None:
        for message in poll_batch(self._client, 0.2):
            if error := message.error():
                if error.code() == KafkaError._PARTITION_EOF:
                    offsets[message.partition()] = message.offset()
                    continue
                if error.code() == KafkaError._AUTO_OFFSET_RESET:
                    raise _Stale("Kafka no longer has the records at its offset")
                raise KafkaException(error)
            offsets[message.partition()] = message.offset() + 1
            if (value := message.value()) is None:
                rows.pop(message.key(), None)
            elif (key := message.key()) is not None:
                rows[key] = value

    def _note(self, error: Any) -> None:
        if isinstance(error, KafkaException):
            error = translate(error.args[0], self._kafka, self.topic, "Read")
        if str(error) != str(self._failure):
            _log.warning("Table %s: %s", self.topic, error)
        with self._change:
            self._failure = error
            self._change.notify_all()
