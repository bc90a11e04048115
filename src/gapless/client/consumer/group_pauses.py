"""Pauses whole groups, through a compacted topic that every consumer follows."""

import time
from collections.abc import Iterable, Mapping

import msgspec

from gapless.client.consumer import formats
from gapless.client.consumer.retry_topics import check_group
from gapless.client.producer.producer import Producer
from gapless.client.table.table import Table
from gapless.kafka.topic import Topic

TOPIC = "gapless.pauses"
EVERYTHING = "*"


class Pause(formats.Versioned, frozen=True):
    """The value under the key `GROUP NAME`. A tombstone resumes."""

    since: float


class GroupPauses:
    def __init__(self, kafka: Mapping[str, str], group: str) -> None:
        self._kafka, self._group = kafka, check_group(group)
        with Topic(kafka, TOPIC) as topic:
            topic.ensure({"cleanup.policy": "compact"})
        self._table = Table(TOPIC, kafka)
        try:
            self._table.wait(30)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._table.close()

    def paused(self, names: Iterable[str] | None = None) -> dict[str, float]:
        """Since when the group is paused for these logs, topics or `EVERYTHING`; or for any."""
        if names is None:
            keys = (key.decode(errors="replace").partition(" ") for key in self._table)
            names = [name for group, _, name in keys if group == self._group]
        return {
            name: pause.since
            for name in names
            if (value := self._table.get(self._key(name)))
            and (pause := formats.decode(value, Pause, f"The pause of group {self._group}"))
        }

    def pause(self, names: Iterable[str]) -> float:
        """Return the pause's time, which is after the group's other pauses whatever the clocks."""
        since = max([time.time(), *(earlier + 0.001 for earlier in self.paused().values())])
        self._write(names, msgspec.json.encode(Pause(since)))
        return since

    def resume(self, names: Iterable[str]) -> None:
        self._write(names, None)

    def _write(self, names: Iterable[str], value: bytes | None) -> None:
        with Producer(self._kafka) as producer:
            for name in names:
                producer.send(TOPIC, value, key=self._key(name))
        self._table.wait()

    def _key(self, name: str) -> bytes:
        return f"{self._group} {name}".encode()
