"""What running processes leave for `gapless status`, the metrics and the status page to show."""

import time

import msgspec
from msgspec import Struct

from gapless.core.notes import Notes

_KEPT = 20


class Heal(Struct, frozen=True):
    at: float
    """Seconds since 1970."""
    events: int
    text: str


class Heals(Struct, frozen=True):
    count: int = 0
    events: int = 0
    latest: tuple[Heal, ...] = ()
    """Newest first."""


class StepReport(Struct, frozen=True):
    """Where a source or a sink stood after its last step, or why a relay's failed."""

    events: int = 0
    """How many it has moved in all."""
    lag: int | None = None
    trouble: str | None = None


def record_heal(notes: Notes, subject: str, events: int, text: str) -> None:
    """`subject` is `relay LOG`, in the store's notes, or `projection NAME`, in the models'."""
    while True:
        note = notes.get("heals", subject)
        before = msgspec.json.decode(note.text, type=Heals) if note else Heals()
        latest = (Heal(time.time(), events, text), *before.latest[: _KEPT - 1])
        after = Heals(before.count + 1, before.events + events, latest)
        if notes.swap("heals", subject, note, msgspec.json.encode(after).decode()):
            return


def heals(notes: Notes) -> dict[str, Heals]:
    found = notes.all("heals")
    return {subject: msgspec.json.decode(note.text, type=Heals) for subject, note in found.items()}


def record_report(notes: Notes, subject: str, report: StepReport) -> None:
    """`subject` is `source NAME` or `relay LOG` in the store's notes, or `sink NAME`."""
    notes.put("reports", subject, msgspec.json.encode(report).decode())


def drop_report(notes: Notes, subject: str) -> None:
    notes.drop("reports", subject)


def last_trouble(notes: Notes, subject: str) -> tuple[str, float] | None:
    """With its age in seconds."""
    note = notes.get("reports", subject)
    trouble = msgspec.json.decode(note.text, type=StepReport).trouble if note else None
    return (trouble, note.age) if note and trouble else None


def reports(notes: Notes) -> dict[str, StepReport]:
    found = notes.all("reports")
    return {
        subject: msgspec.json.decode(note.text, type=StepReport) for subject, note in found.items()
    }
