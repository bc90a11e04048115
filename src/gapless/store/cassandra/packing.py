"""Packs a partition's new events into the chunks of one commit. It does no I/O."""

import zlib
from collections.abc import Iterator, Sequence
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gapless.core.events import Head, StoredEvent

BUCKET = 2048
"""Positions, or versions of a stream, in one Cassandra partition."""
CHUNK_EVENTS, CHUNK_BYTES = 512, 256_000
INLINE_BYTES = 16_000
"""A commit up to this size travels in the head row. No row of a bucket is larger."""
PIECE_BYTES = 1_000_000

_EVENTS = msgspec.msgpack.Decoder(list[StoredEvent])


class Chunk(Struct, frozen=True, array_like=True):
    """Consecutive events of one commit and one bucket. Its last position is its key."""

    last: int
    first: int
    size: int
    """The bytes of its payloads."""
    stored_at: int
    commit_id: UUID
    pieces: int
    """In how many pieces its data was stored ahead of the commit, if it is not here."""
    data: bytes


class HeadCommit(Struct, frozen=True, array_like=True):
    """What a head row holds: all that anybody needs to finish its writer's work."""

    head: Head = Head()
    stamp: int = 0
    """The write timestamp of its copies. It rises with each commit, so a late copy is harmless."""
    chunks: tuple[Chunk, ...] = ()
    replaces: int = 0
    """The former head's position, if the chunks start at or before it."""


class Packed(Struct, frozen=True):
    commit: HeadCommit
    groups: list[list[StoredEvent]]
    """The events of each chunk."""
    pieces: dict[tuple[int, int], bytes]
    """The data by chunk and number, which must be stored before the commit."""


def pack(before: HeadCommit, events: Sequence[StoredEvent], id: UUID, now: int) -> Packed:
    groups = list(_groups(events))
    chunks = [chunk_of(group, id, now) for group in groups]
    pieces: dict[tuple[int, int], bytes] = {}
    if sum(len(chunk.data) for chunk in chunks) > INLINE_BYTES:
        for index, chunk in enumerate(chunks):
            chunks[index], data = in_pieces(chunk)
            pieces |= {(chunk.last, number): each for number, each in enumerate(data)}
    head = Head(events[-1].position, events[-1].checksum)
    replaces = before.head.position if events[0].position <= before.head.position else 0
    stamp = max(now, before.stamp + 2)  # leaves a moment between for deleting what is replaced
    return Packed(HeadCommit(head, stamp, tuple(chunks), replaces), groups, pieces)


def in_pieces(chunk: Chunk) -> tuple[Chunk, list[bytes]]:
    """The chunk without its data, and the pieces of that."""
    data = [chunk.data[at : at + PIECE_BYTES] for at in range(0, len(chunk.data), PIECE_BYTES)]
    return replace(chunk, pieces=len(data), data=b""), data


def unpack(data: bytes) -> list[StoredEvent] | None:
    """The events of a chunk's data, or None if that is corrupt."""
    try:
        return _EVENTS.decode(zlib.decompress(data))
    except (zlib.error, msgspec.DecodeError):
        return None


def bucket(number: int) -> int:
    """The bucket of a position or a version."""
    return (number - 1) // BUCKET


def chunk_of(events: list[StoredEvent], id: UUID, now: int) -> Chunk:
    size = sum(len(event.payload) for event in events)
    data = zlib.compress(msgspec.msgpack.encode(events), 1)
    return Chunk(events[-1].position, events[0].position, size, now, id, 0, data)


def _groups(events: Sequence[StoredEvent]) -> Iterator[list[StoredEvent]]:
    group: list[StoredEvent] = []
    size = 0
    for event in events:
        group.append(event)
        size += len(event.payload) + len(event.metadata)
        if size >= CHUNK_BYTES or len(group) == CHUNK_EVENTS or event.position % BUCKET == 0:
            yield group
            group, size = [], 0
    if group:
        yield group
