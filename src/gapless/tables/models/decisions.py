"""Carries what an operator has discarded or released in a live read model over to its shadow."""

from msgspec.structs import replace

from gapless.tables.models.models import Generation, Models
from gapless.tables.models.quarantine import Entry, State


def applied_discards(models: Models, copy: Generation, live: Generation) -> list[Entry]:
    """Events that `live` has discarded and a shadow or snapshot has applied, beyond undoing."""
    listed = models.quarantine(copy).listed()
    return [
        entry
        for entry in models.quarantine(live).entries([State.DISCARDED])
        if _id(entry) not in listed and _has_passed(copy, entry)
    ]


def carry_discards(models: Models, shadow: Generation, live: Generation) -> bool:
    """Copies discards to a shadow with no `applied_discards`. Returns whether any was new."""
    known = models.quarantine(shadow).listed()
    discarded = models.quarantine(live).entries([State.DISCARDED])
    new = [entry for entry in discarded if known.get(_id(entry)) is not State.DISCARDED]
    models.quarantine(shadow).put(new)
    return bool(new)


def carry_releases(models: Models, shadow: Generation, live: Generation) -> None:
    """Release the shadow's bad events that `live` is to try again, or has applied by this query."""
    states = models.quarantine(live).listed()
    is_same = shadow.fingerprint == live.fingerprint
    released = [
        replace(entry, state=State.RELEASED)
        for entry in models.quarantine(shadow).entries([State.BAD])
        if states.get(_id(entry)) is State.RELEASED
        or (is_same and _id(entry) not in states and _has_passed(live, entry))
    ]
    models.quarantine(shadow).put(released)


def _has_passed(generation: Generation, entry: Entry) -> bool:
    return entry.event.position <= generation.cursor(entry.log, entry.event.partition).head.position


def _id(entry: Entry) -> tuple[str, str]:
    return entry.log, entry.event.id
