"""Decides when to read each range of the polling column's values.

A row can commit long after it took its value, so no single reading of a range is proof. But only
a transaction that was open when the range first appeared can still add to it. A range is therefore
remembered with those transactions, and is done with only by a reading that begins after they have
all ended. A short time of grace covers values that were taken just before a transaction began.
"""

from collections.abc import Sequence, Set
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace


class Span(Struct, frozen=True):
    """The values above `after`, up to and including `until`."""

    after: str | None
    until: str | None
    due: float
    """When its grace ends, by the database's clock."""
    waits: frozenset[str]
    """The transactions that may add to it."""
    read: Literal["never", "early", "late"] = "never"
    """Whether its last reading began within its grace or after."""
    bulk: bool = False
    """Whether it is the table as it was at the start, which is too large to read often."""


def plan(
    spans: Sequence[Span], open: Set[str], now: float, *, repeats: bool
) -> tuple[list[Span], list[Span]]:
    """Returns the spans to read now, and those to remember after that.

    `open` must be observed after every span's `until`. With `repeats`, the destination drops rows
    that it has, so new rows need not wait until their span is safe to read just once.
    """
    to_read: list[Span] = []
    kept: list[Span] = []
    for span in spans:
        left, is_due = span.waits & open, now >= span.due
        if is_due and not left:
            to_read.append(span)
            continue
        if repeats and _is_worth_reading(span, is_due, has_news=left != span.waits):
            to_read.append(span)
            span = replace(span, read="late" if is_due else "early")
        _keep(kept, replace(span, waits=left), now)
    return to_read, kept


def _is_worth_reading(span: Span, is_due: bool, has_news: bool) -> bool:
    if span.bulk:
        return is_due and span.read == "never"
    return span.read == "never" or (is_due and (span.read == "early" or has_news))


def _keep(kept: list[Span], span: Span, now: float) -> None:
    """Merges neighbours that wait for the same transactions, so a long one costs one span."""
    last = kept[-1] if kept else None
    if (
        last
        and (last.until, last.waits, last.read) == (span.after, span.waits, span.read)
        and not last.bulk
        and max(last.due, span.due) <= now
    ):
        kept[-1] = replace(span, after=last.after)
    else:
        kept.append(span)
