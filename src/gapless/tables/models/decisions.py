"""Carries what an operator has discarded or released in a live read model over to its shadow."""

from msgspec.structs import replace

from gapless.tables.models.models import Generation, Models
from gapless.tables.models.quarantine import Entry, State


def applied_discards(models: Models, copy: Generation, live: Generation) -> list[Entry]:
    """Events that `live` has discarded and a shadow or snapshot has applied, beyond undoing."""
    listed = {id for id, *_ in models.quarantine(copy).summary()}
    return [
        entry
        for entry in models.quarantine(live).entries([State.DISCARDED])
        if entry.event.id not in listed and _has_passed(copy, entry)
    ]


def carry_discards(models: Models, shadow: Generation, live: Generation) -> bool:
    """Copies discards to a shadow with no `applied_discards`. Returns whether any was new."""
    known = {
        id for id, state, *_ in models.quarantine(shadow).summary() if state is State.DISCARDED
    }
    discarded = models.quarantine(live).entries([State.DISCARDED])
    new = [entry for entry in discarded if entry.event.id not in known]
    models.quarantine(shadow).put(new)
    return bool(new)


def carry_releases(models: Models, shadow: Generation, live: Generation) -> None:
    """Release the shadow's bad events that `live` is to try again, or has applied by this query."""
    states = {id: state for id, state, *_ in models.quarantine(live).summary()}
    is_same = shadow.fingerprint == live.fingerprint
    released = [
        replace(entry, state=State.RELEASED)
        for entry in models.quarantine(shadow).entries([State.BAD])
        if states.get(entry.event.id) is State.RELEASED
        or (is_same and entry.event.id not in states and _has_passed(live, entry))
    ]
    models.quarantine(shadow).put(released)


def _has_passed(generation: Generation, entry: Entry) -> bool:
    partition, position = entry.event.partition, entry.event.position
    return any(
        position <= generation.cursor(log, partition).head.position for log in generation.cursors
    )
