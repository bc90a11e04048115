"""Every error that Gapless raises on purpose. A message names the cause, then the fix."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple


class GaplessError(Exception):
    """The root of all Gapless errors."""


class InvalidInput(GaplessError):
    """A setting, query, file or event cannot be accepted. Nothing was written."""


class Unavailable(GaplessError):
    """A server or a disk cannot be used now. The same call may succeed later."""


class Denied(GaplessError):
    """A server refuses the credentials or the operation, or is not trusted. Waiting won't help."""


class VersionConflict(GaplessError):
    """A stream was not at the version that an append expected."""

    def __init__(self, stream: str, expected: int, actual: int) -> None:
        super().__init__(stream, expected, actual)
        self.stream, self.expected, self.actual = stream, expected, actual

    def __str__(self) -> str:
        return (
            f"Stream {self.stream!r} is at version {self.actual}, not {self.expected}. "
            "Read it again and decide again."
        )


class IdReused(InvalidInput):
    """An event id is already stored with other content."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        return f"Event id {self.id!r} is already used for other content. Give each event its own."


class NewerFormat(InvalidInput):
    """A later release of Gapless wrote this. It was left as it is."""


class StoreRewound(GaplessError):
    """The store has lost events that it had acknowledged, so appends are fenced."""


class Rejected(GaplessError):
    """A query or a database refuses these particular values. Trying them again will not help."""


class Superseded(GaplessError):
    """Another process changed what this one was about to commit. Nothing was written."""


class Behind(Unavailable, TimeoutError):
    """A read model has not reached an append yet. The append itself is safe."""


class Undelivered(NamedTuple):
    """A record that a producer could not deliver."""

    topic: str
    value: bytes | str | None
    key: bytes | str | None
    headers: Sequence[tuple[str, bytes | str | None]] | None
    reason: str


class DeliveryFailed(GaplessError):
    """Earlier sends have failed. `records` has them, and the producer has forgotten them."""

    def __init__(self, records: Sequence[Undelivered]) -> None:
        super().__init__(records)
        self.records = records

    def __str__(self) -> str:
        first = self.records[0]
        return (
            f"Undelivered: {counted(len(self.records), 'record')}, the first to {first.topic}: "
            f"{first.reason}. Fix that, and send this error's `records` again."
        )


class SpoolFull(Unavailable):
    """A producer's spool is at its limit. The record was not taken."""


def not_installed(feature: str, extra: str) -> InvalidInput:
    return InvalidInput(
        f"{feature} needs the optional extra {extra!r}. Install Gapless again with it: in its "
        f"folder, pip install '.[{extra}]'."
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """The text on one line, with control characters escaped so that a terminal shows them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to follow "there is no such thing": the nearest choice, or else all of them."""
    known = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {known[close[0]]!r}?"
    return f"There are: {', '.join(known.values())}." if known else "There are none yet."
