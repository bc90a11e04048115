"""Reads a stream's history, one bounded page at a time."""

from bisect import bisect_left
from collections.abc import Callable

from msgspec import Struct

from gapless.core import limits
from gapless.errors import InvalidInput
from gapless.ops.ui.payloads import EventView, event_view
from gapless.tables.context import ProjectContext

PAGE_EVENTS, PAGE_BYTES = 25, 32_000_000
_RECENT_STREAMS = 12


class StreamPage(Struct, frozen=True):
    version: int
    """The stream's newest version, or 0 if it has no events."""
    page_size: int
    events: list[EventView]
    """The page's events, newest first."""


def history(project: ProjectContext, log: str, stream: str, until: int) -> StreamPage:
    """The page that ends at the version `until`, or the newest page if that is 0."""
    if not 0 < len(stream.encode()) <= limits.NAME_BYTES or "\0" in stream:
        raise InvalidInput(f"A stream's name has 1 to {limits.NAME_BYTES:,} bytes, and no U+0000.")
    store, size = project.store, _page_size(project, log)
    version = last(lambda version: bool(store.read_stream(log, stream, version - 1, limit=1)))
    end = min(until or version, version)
    after = max(0, end - size)
    events = store.read_stream(log, stream, after, limit=end - after) if end else []
    return StreamPage(version, size, [event_view(project.root, log, e) for e in reversed(events)])


def recent(project: ProjectContext, log: str) -> list[str]:
    """Some streams from the ends of the log's partitions, to suggest to the user."""
    store, size = project.store, min(_page_size(project, log), _RECENT_STREAMS)
    ends = [(p, head.position) for p, head in store.heads(log).items() if head.position]
    times = {
        event.stream: event.time
        for partition, end in ends[:_RECENT_STREAMS]
        for event in store.page(log, partition, max(0, end - size), end)
    }
    return sorted(times, key=lambda stream: -times[stream])[:_RECENT_STREAMS]


def last(exists: Callable[[int], bool]) -> int:
    """The n for which 1 to n exist, found by exponential search."""
    low, high = 0, 1
    while exists(high):
        low, high = high, high * 2
    return low + bisect_left(range(low + 1, high), True, key=lambda n: not exists(n))


def _page_size(project: ProjectContext, log: str) -> int:
    if "\0" in log:
        raise InvalidInput("A log's name has no U+0000.")
    return max(1, min(PAGE_EVENTS, PAGE_BYTES // project.store.log(log).max_event_bytes))
