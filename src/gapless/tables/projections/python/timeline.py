"""The saved state of a fold's key, and how it is rewound for a late event.

A stream's events arrive in order. A key that spans streams gets events from several partitions,
in an order that depends on the batches, and so it needs one of its own: by time, where an event
counts as no earlier than those before it in its stream, then by partition and position. Such a key
keeps its events in chunks, each with what was saved before it. A late event rewinds it by only as
many chunks as it must.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct
from msgspec.json import decode

FORMAT = 1
"""This is part of every fold's fingerprint."""
CHUNK_EVENTS = 200

Rank: TypeAlias = tuple[int, int, int]
"""Microseconds, partition and position."""


class SavedTimeline(Struct, frozen=True, array_like=True):
    state: str = "null"
    last: Rank | None = None
    chunks: int = 0


class TimelineChunk(Struct, frozen=True, array_like=True):
    before: SavedTimeline
    events: list[tuple[int, str]]
    """The time by which each was ranked, and its row as JSON."""


def chunk_key(key: str, number: int) -> str:
    return f"{key}.{number}"


def rewind(
    earliest: Mapping[str, Rank], look_up_state: Callable[[list[str]], dict[str, str]]
) -> tuple[dict[str, SavedTimeline], list[tuple[str, int, str]]]:
    """What each key had saved before its earliest new event, and the events to fold again."""
    saved = look_up_state([*earliest])
    starts = {key: decode(text, type=SavedTimeline) for key, text in saved.items()}
    again: list[tuple[str, int, str]] = []
    late = list(starts)
    while late := [key for key in late if (last := starts[key].last) and last > earliest[key]]:
        chunks = look_up_state([chunk_key(key, starts[key].chunks) for key in late])
        for key in late:
            chunk = decode(chunks[chunk_key(key, starts[key].chunks)], type=TimelineChunk)
            starts[key] = chunk.before
            again += [(key, time, row) for time, row in chunk.events]
    return starts, again


def ranks(events: Iterable[tuple[str, Rank]]) -> list[Rank]:
    """Each event's rank in the fold, from its stream and own rank, given in position order."""
    latest: dict[str, int] = {}
    found = []
    for stream, (time, partition, position) in events:
        latest[stream] = max(time, latest.get(stream, time))
        found.append((latest[stream], partition, position))
    return found
