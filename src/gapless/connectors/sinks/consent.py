"""Passes `gapless resume NAME --accept-loss` to a sink, whose cursors are in its destination."""

from gapless.core import jobs, journal
from gapless.core.notes import Notes
from gapless.projector.holds import ACCEPT_LOSS

_KIND = "sink consent"


def give(notes: Notes, name: str) -> int:
    """Accept the losses that the sink has reported, and no later one. Return their number."""
    report = journal.reports(notes).get(jobs.sink(name))
    if losses := (report.trouble or "").count(ACCEPT_LOSS) if report else 0:
        notes.put(_KIND, name, "")
    return losses


def is_given(notes: Notes, name: str) -> bool:
    return notes.get(_KIND, name) is not None


def use_up(notes: Notes, name: str) -> None:
    notes.drop(_KIND, name)
