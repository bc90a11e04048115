"""Heals and step reports, saved for `gapless status`, the metrics and the status page."""

import time

from msgspec import Struct
from msgspec.json import decode, encode

from gapless.core.notes import Note, Notes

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
    """The progress of a source or a sink after its last step, or why a relay's step failed."""

    events: int = 0
    """How many events it has moved in all."""
    lag: int | None = None
    trouble: str | None = None
    unknown_fields: dict[str, int] = {}
    """How many records of a foreign topic had each field that its schema lacked."""


def record_heal(notes: Notes, subject: str, events: int, text: str) -> None:
    """Records a heal of `relay LOG` in the store's notes, or `projection NAME` in the models'."""

    def added(note: Note | None) -> str:
        before = decode(note.text, type=Heals) if note else Heals()
        latest = (Heal(time.time(), events, text), *before.latest[: _KEPT - 1])
        return encode(Heals(before.count + 1, before.events + events, latest)).decode()

    notes.update("heals", subject, added)


def heals(notes: Notes) -> dict[str, Heals]:
    return {subject: decode(note.text, type=Heals) for subject, note in notes.all("heals").items()}


def record_report(notes: Notes, subject: str, report: StepReport) -> None:
    """Saves the report of `source NAME` or `relay LOG` in the store's notes, or `sink NAME`."""
    notes.put("reports", subject, encode(report).decode())


def drop_report(notes: Notes, subject: str) -> None:
    notes.drop("reports", subject)


def last_error(notes: Notes, subject: str) -> tuple[str, float] | None:
    """The error of the subject's last step, and its age in seconds."""
    note = notes.get("reports", subject)
    trouble = decode(note.text, type=StepReport).trouble if note else None
    return (trouble, note.age) if note and trouble else None


def reports(notes: Notes) -> dict[str, StepReport]:
    return {key: decode(note.text, type=StepReport) for key, note in notes.all("reports").items()}
