"""Finds and replaces a log's erased events in consumers' retry, dead-letter and redrive topics."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress

from msgspec.structs import replace

from gapless.client.consumer import dead_letters
from gapless.client.consumer.dead_letters import FailedRecord
from gapless.client.consumer.retry_topics import KINDS, RetryTopics
from gapless.core import erased
from gapless.core.events import StoredEvent
from gapless.errors import GaplessError
from gapless.kafka import record_format
from gapless.kafka.failures import TopicMissing
from gapless.kafka.topic import Topic
from gapless.ops.erasure.report import Place
from gapless.store import erasures, identity
from gapless.tables.context import ProjectContext


class FailedRecords:
    def __init__(
        self, project: ProjectContext, log: str, events: Mapping[str, StoredEvent]
    ) -> None:
        """`events` are the erased ones as the store has them, by id."""
        self._project, self._log, self._events = project, log, events
        self._topic = project.settings.topic(log)
        self._identity = identity.load(project.store.notes, log).id
        self._erasures = erasures.progress(project.store.notes, log).partitions

    def erase(self) -> dict[str, str]:
        """Write anew each topic that has an erased event. Returns, by topic, why that failed."""
        troubles = {}
        for group, name in self._topics():
            try:
                if any(self._taints(name)):
                    with closing(RetryTopics(self._project.kafka, group)) as topics:
                        topics.rewrite(name, self._clean)
            except GaplessError as error:
                troubles[name] = str(error)
        return troubles

    def places(self) -> Iterator[Place]:
        """Each such topic that has records of the log, or that cannot be read."""
        for _, name in self._topics():
            try:
                if found := self._taints(name):
                    yield Place("topic", name, left=sum(found))
            except GaplessError as error:
                yield Place("topic", name, str(error))

    def _topics(self) -> list[tuple[str, str]]:
        """The group and the name of each topic that is named like one of failed records."""
        with Topic(self._project.kafka, self._topic) as topic:
            parts = {name: name.rpartition(".") for name in topic.all_names()}
        return [
            (group, name) for name, (group, _, kind) in parts.items() if group and kind in KINDS
        ]

    def _taints(self, name: str) -> list[bool]:
        """For each copy of the log's records there, whether an erasure has yet to reach it.

        A consumer reads only a record's first copy. Another project's erasure, or a purge, may have
        written the topic anew at the same time, and left a second one.
        """
        taints, start = list[bool](), None
        with suppress(TopicMissing), Topic(self._project.kafka, name) as topic:
            while (span := topic.extent().offsets[0]).start != start:  # a rewrite ends a read early
                start, found = (
                    span.start,
                    filter(None, map(dead_letters.read, topic.read({0: span}))),
                )
                taints = [self._clean(f) is not f for f in found if f.failure.topic == self._topic]
        return taints

    def _clean(self, failed: FailedRecord) -> FailedRecord:
        if failed.failure.topic != self._topic or not (
            found := record_format.read(failed.original)
        ):
            return failed
        _, epoch, event = found
        now = self._events.get(event.id)
        if (
            not now
            or erased.digest_of(now) != erased.digest_of(event)
            or now.metadata == event.metadata
        ):
            return failed
        event = replace(event, payload=now.payload, metadata=now.metadata)
        erasure = self._erasures.get(event.partition, 0)
        headers = record_format.headers(event, self._log, self._identity, epoch, erasure)
        original = dead_letters.as_read(
            failed.failure, failed.original.key(), event.payload, headers
        )
        return FailedRecord(
            failed.offset, replace(failed.failure, error=dead_letters.ERASED), original
        )
