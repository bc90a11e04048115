"""One log's share of the tables, and the reads that go through a head first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from gapless.core.events import StoredEvent, partition_of
from gapless.store.cassandra.chunks import Chunks
from gapless.store.cassandra.heads import Heads
from gapless.store.cassandra.indexes import Ids, Streams
from gapless.store.cassandra.packing import Chunk
from gapless.store.cassandra.session import CassandraSession
from gapless.store.store import LogInfo


class Tables:
    def __init__(self, session: CassandraSession, log: LogInfo) -> None:
        self.session, self.name, self.partitions = session, log.name, log.partitions
        self.chunks = Chunks(session, log)
        self.streams, self.ids = Streams(session, log.id), Ids(session, log.id)
        self.heads = Heads(session, log.id, self.chunks, self.streams)

    def end(self, partition: int) -> int:
        return self.heads.read([partition])[partition].commit.head.position

    def within(self, partition: int, after: int, until: int) -> Iterator[Chunk]:
        return self.chunks.within(partition, max(after, 0), min(until, self.end(partition)))

    def page(self, partition: int, after: int, until: int) -> Iterator[StoredEvent]:
        for events in self.chunks.events(partition, list(self.within(partition, after, until))):
            first = events[0].position
            yield from events[max(0, after + 1 - first) : until + 1 - first]

    def find(self, ids: Sequence[str]) -> dict[str, StoredEvent]:
        wanted = dict.fromkeys(ids)
        claimed: dict[int, set[int]] = defaultdict(set)
        for _, partition, chunk in self.ids.claims(list(wanted)):
            claimed[partition].add(chunk)
        found: dict[str, StoredEvent] = {}
        for partition, row in self.heads.read(list(claimed)).items():
            stored = (chunk for chunk in claimed[partition] if chunk <= row.commit.head.position)
            found |= {e.id: e for e in self.chunks.around(partition, stored) if e.id in wanted}
        return found

    def read_stream(self, stream: str, after: int, limit: int | None) -> list[StoredEvent]:
        partition = partition_of(stream, self.partitions)
        end = self.end(partition)
        latest = self.streams.versions([stream]).get(stream, 0)
        latest = latest if limit is None else min(latest, after + limit)
        # A later commit may be half copied. Reading only up to `end` leaves all of it out.
        chunks = (chunk for chunk in self.streams.chunks(stream, after, latest) if chunk <= end)
        events = self.chunks.around(partition, chunks)
        return list(islice((e for e in events if e.stream == stream and e.version > after), limit))
