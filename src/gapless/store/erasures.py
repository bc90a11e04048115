"""The notes that record a log's erasures: which events and fields, and never their values.

An erasure is written as pages under a random token, and that token is then queued. The read
models' database keeps a copy of the pages, from which a restored store gets them back.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from secrets import token_hex

from msgspec import Struct
from msgspec.structs import replace

from gapless.core import erased, formats
from gapless.core.erased import FieldPaths
from gapless.core.events import StoredEvent
from gapless.core.notes import Note, Notes
from gapless.errors import Denied, StoreRewound
from gapless.store.store import Store

FORMAT = 1
JOB = "erasure"
"""The lease, in the read models' database, of a process that is carrying erasures out."""
_KIND, _PAGE_EVENTS = "erased", 2000
_YEAR_2026 = 1_767_225_600


class Page(Struct, frozen=True):
    at: float
    """When it was recorded, in seconds since 1970."""
    fields: FieldPaths
    events: dict[str, int]
    """Each event's digest, by its id. A recovery may move an event, and keeps both."""
    format: int = FORMAT

    def stored(self, store: Store, log: str) -> list[StoredEvent]:
        found = store.find(log, list(self.events)).values()
        return [event for event in found if erased.digest_of(event) == self.events[event.id]]

    def is_carried_out(self, store: Store, log: str) -> bool:
        marks = (erased.mark_of(event.metadata) for event in self.stored(store, log))
        return all(mark and mark.covers(self.fields) for mark in marks)


class ErasureProgress(Struct, frozen=True):
    last: int = 0
    """The last erasure's number. Numbers follow the clock, so that none recurs after a restore."""
    pending: tuple[tuple[int, str], ...] = ()
    """The number and token of each erasure that the store has yet to carry out, in order."""
    partitions: dict[int, int] = {}
    """By partition, the last erasure that the store has carried out there."""
    finished: int = 0
    """The last erasure that has reached every other copy too."""
    format: int = FORMAT

    def reaching(self, numbers: Mapping[int, int]) -> "ErasureProgress":
        raised = {p: max(number, self.partitions.get(p, 0)) for p, number in numbers.items()}
        last = max([self.last, *numbers.values()])
        return replace(self, last=last, partitions=self.partitions | raised)


def progress(notes: Notes, log: str) -> ErasureProgress:
    return _read(log, notes.get(_KIND, log))


def unfinished(notes: Notes) -> list[str]:
    """The logs with an erasure that has not reached every copy."""
    found = {log: _read(log, note) for log, note in notes.all(_KIND).items()}
    return [log for log, each in found.items() if each.finished < each.last]


def settled_for(notes: Notes, log: str, since: float) -> int | None:
    """The last erasure, unless one has been under way since this moment of `time.monotonic`."""
    found = _read(log, note := notes.get(_KIND, log))
    is_recent = note is not None and note.age <= time.monotonic() - since
    return None if is_recent or found.pending else found.last


def record(
    notes: Notes,
    log: str,
    fields: FieldPaths,
    digests: Mapping[str, int],
    after: int = 0,
    copies: Notes | None = None,
) -> None:
    """`copies` are the read models' notes. They know of it before anyone can carry it out."""
    token, now, rest = token_hex(8), time.time(), iter(digests.items())
    for number, events in enumerate(iter(lambda: dict(islice(rest, _PAGE_EVENTS)), {})):
        notes.put(_pages(log), f"{token} {number}", formats.encode(Page(now, fields, events)))
    if copies:
        copy(notes, copies, log, _tokens(notes, log))
    enqueue(notes, log, [token], after)


def are_copied(notes: Notes, copies: Notes, log: str) -> bool:
    """Whether these read models know all the log's erasures, as those of the last eraser do."""
    return _tokens(notes, log) <= _tokens(copies, log)


def enqueue(notes: Notes, log: str, tokens: Collection[str], after: int = 0) -> None:
    """Give each the next number, which is above `after` too."""

    def added(now: ErasureProgress) -> ErasureProgress:
        for token in tokens:
            number = max(now.last + 1, after + 1, int(time.time()) - _YEAR_2026)
            now = replace(now, last=number, pending=(*now.pending, (number, token)))
        return now

    if tokens:
        _change(notes, log, added)


def note_stored(notes: Notes, log: str, number: int, partitions: Iterable[int]) -> None:
    """The store has carried out the erasures up to this one, which were in these partitions."""

    def stored(now: ErasureProgress) -> ErasureProgress:
        pending = tuple(each for each in now.pending if each[0] > number)
        return replace(now.reaching(dict.fromkeys(partitions, number)), pending=pending)

    _change(notes, log, stored)


def note_known(notes: Notes, log: str, numbers: Mapping[int, int]) -> None:
    """By partition, a restored store again has all erasures up to these."""
    _change(notes, log, lambda now: now.reaching(numbers))


def note_finished(notes: Notes, log: str, number: int) -> None:
    _change(notes, log, lambda now: replace(now, finished=max(number, now.finished)))


def pages(notes: Notes, log: str) -> dict[str, list[Page]]:
    """The pages of each erasure, by its token."""
    found: dict[str, list[Page]] = {}
    for key, note in notes.all(_pages(log)).items():
        page = formats.decode(f"An erasure of {log}", note.text, Page, FORMAT)
        found.setdefault(key.split()[0], []).append(page)
    return found


def copy(source: Notes, target: Notes, log: str, tokens: Iterable[str]) -> None:
    wanted, present = set(tokens), target.all(_pages(log))
    for key, note in source.all(_pages(log)).items():
        if key.split()[0] in wanted and key not in present:
            target.put(_pages(log), key, note.text)


def lost(store: Store, log: str, copies: Notes) -> Iterator[tuple[str, bool]]:
    """Yields each copied erasure of this store's events that the store has no record of.

    It comes as its token, and whether any of its events has its content again.
    """
    copied = pages(copies, log)
    for token in sorted(copied.keys() - (pages(store.notes, log).keys() if copied else set())):
        if any(page.stored(store, log) for page in copied[token]):
            yield token, not all(page.is_carried_out(store, log) for page in copied[token])


def fence_if_lost(store: Store, log: str, copies: Notes) -> None:
    if any(is_undone for _, is_undone in lost(store, log, copies)):
        raise fence(store, log, "The read models know")


def fence(store: Store, log: str, who_knows: str) -> StoreRewound:
    """Fences the log and returns the error. A role that may not fence leaves that to the relay."""
    reason = (
        f"{who_knows} of an erasure in {log} that the store lacks, as after a restore from an "
        f"older backup. Appends are fenced. Run `gapless recover {log}`."
    )
    with suppress(Denied):
        store.fence(log, reason)
    return StoreRewound(reason)


def _change(notes: Notes, log: str, change: Callable[[ErasureProgress], ErasureProgress]) -> None:
    notes.update(_KIND, log, lambda note: formats.encode(change(_read(log, note))))


def _read(log: str, note: Note | None) -> ErasureProgress:
    what = f"The erasures of {log}"
    return formats.decode(what, note.text, ErasureProgress, FORMAT) if note else ErasureProgress()


def _tokens(notes: Notes, log: str) -> set[str]:
    return {key.split()[0] for key in notes.all(_pages(log))}


def _pages(log: str) -> str:
    return f"erasures {log}"
