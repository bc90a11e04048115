"""Finds the record that has replaced one from before an erasure.

A consumer holds records for long, as while it retries them. It must not hand the erased content to
its handler then, nor write it to another topic.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gapless.errors import Denied, Unavailable
from gapless.kafka import record_format
from gapless.kafka.failures import TopicMissing
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.record_format import RecordHeader

_FRESH_SECONDS = 1.0


class Replacements:
    def __init__(self, kafka: Mapping[str, str]) -> None:
        self._kafka = kafka
        self._topics: dict[str, LogTopic] = {}
        self._firsts: dict[str, tuple[float, dict[int, RecordHeader]]] = {}

    def close(self) -> None:
        while self._topics:
            self._topics.popitem()[1].close()

    def newest(self, message: Any) -> Any:
        """The message itself, unless an erasure has changed its event since it was published."""
        own, name, partition = (
            record_format.read_header(message),
            message.topic(),
            message.partition(),
        )
        first = own.position and self._first_headers(name).get(partition)
        if not first or first.erasure <= own.erasure or own.identity not in ("", first.identity):
            return message
        topic, start = self._topics[name], first.offset + own.position - first.position
        if (kept := topic.extent().kept(partition)).start > first.offset:
            del self._firsts[name]
            return self.newest(message)
        for record in topic.read({partition: range(start, kept.stop)} if start in kept else {}):
            header = record_format.read_header(record)
            if (header.position, header.checksum) == (own.position, own.checksum):
                is_same = record_format.event(record) == record_format.event(message)
                return message if is_same else record
        if topic.extent().kept(partition).start > kept.start:
            raise Unavailable(f"Records of {name} were deleted while it was read.")
        return message

    def _first_headers(self, name: str) -> dict[int, RecordHeader]:
        """An erasure ends by deleting a partition's records up to its new first one."""
        if name not in self._firsts or self._firsts[name][0] < time.monotonic():
            topic = self._topics[name] = self._topics.get(name) or LogTopic(self._kafka, name)
            found = {}
            with suppress(Denied, TopicMissing):  # an operator may redrive without that topic
                found = topic.first_record_headers()
            self._firsts[name] = time.monotonic() + _FRESH_SECONDS, found
        return self._firsts[name][1]
