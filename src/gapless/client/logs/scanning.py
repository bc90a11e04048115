"""Reads a whole log from the store in pages, each of which ends at a token."""

from base64 import urlsafe_b64decode, urlsafe_b64encode

import msgspec

from gapless.core import formats
from gapless.core.events import Head, StoredEvent
from gapless.errors import InvalidInput, StoreRewound
from gapless.store import Store
from gapless.store.store import PAGE_BYTES

FORMAT = 1


class _Token(msgspec.Struct, frozen=True):
    format: int
    log: str
    heads: list[tuple[int, int]]
    """Each partition's position and checksum."""


def page(store: Store, log: str, token: str | None, limit: int) -> tuple[list[StoredEvent], str]:
    """About `limit` events, shared among the partitions that have any. No append is divided."""
    heads = store.heads(log)
    reached = dict.fromkeys(heads, Head()) | (_checked(store, log, token, heads) if token else {})
    behind = [p for p, head in heads.items() if head.position > reached[p].position]
    events: list[StoredEvent] = []
    for partition in behind:
        after, share = reached[partition].position, max(limit // len(behind), 1)
        last = store.last_position_within(log, partition, after, share, PAGE_BYTES // len(behind))
        reached[partition] = end = (
            store.end_of_append(log, partition, max(last, after + 1)) or heads[partition]
        )
        events += store.read(log, partition, after, end.position)
    saved = _Token(FORMAT, log, [(head.position, head.checksum) for head in reached.values()])
    return events, urlsafe_b64encode(msgspec.json.encode(saved)).decode()


def _checked(store: Store, log: str, token: str, heads: dict[int, Head]) -> dict[int, Head]:
    try:
        saved = formats.decode("The token", urlsafe_b64decode(token), _Token, FORMAT)
    except (ValueError, TypeError):
        raise InvalidInput("That is not a token. Pass one that `scan` gave, or None.") from None
    if saved.log != log:
        raise InvalidInput(f"That token is of the log {saved.log!r}. Pass one of {log!r}.")
    reached = {partition: Head(*each) for partition, each in enumerate(saved.heads)}
    for partition, head in reached.items():
        is_foreign = len(reached) != len(heads)
        if is_foreign or (head != heads[partition] and store.has_lost(log, partition, head)):
            raise StoreRewound(
                f"The store does not have the history of {log} up to {partition}:{head.position} "
                "that this token was made from: it was restored, or is another store. See "
                "`gapless recover`, or scan again from the start."
            )
    return reached
