"""Removes the copies of erased events that a rebuild would not replace."""

from msgspec.structs import replace

from gapless.tables.models.cursor import Cursors
from gapless.tables.models.models import Generation, Models
from gapless.tables.models.quarantine import State

_REMOVED = "An erasure in its partition has removed this copy of its content."


def predates(generation: Generation, cursors: Cursors) -> set[tuple[str, int]]:
    """The logs and partitions in which it has read events from before the cursors' erasures."""
    return {
        (log, partition)
        for log, each in generation.cursors.items()
        for partition, own in each.items()
        if own.has_read and partition in cursors.get(log, {})
        if own.erasure < cursors[log][partition].erasure
    }


def blank_discards(models: Models, generation: Generation, where: set[tuple[str, int]]) -> None:
    """A discard outlives rebuilds. It needs only the event's id, and the log has the rest."""
    quarantine = models.quarantine(generation)
    quarantine.put(
        [
            replace(each, reason=_REMOVED, event=replace(each.event, payload=b"", metadata=""))
            for each in (quarantine.entries([State.DISCARDED]) if where else ())
            if (each.log, each.event.partition) in where
        ]
    )


def empty(models: Models, name: str) -> None:
    """Empty a table that cannot be rebuilt. Its definition, views and grants stay."""
    execute = models.database.execute
    with models.changing(name) as live:
        for table in (models.table(live), models.state(live)):
            if models.database.columns(table.name):
                table.clear()
        discarded = "generation = $1 AND state = 'discarded'"
        execute(
            f"DELETE FROM _gapless_quarantine WHERE generation = $1 AND NOT ({discarded})", live.id
        )
        blank_discards(models, live, {(log, p) for log, c in live.cursors.items() for p in c})
        models.save_cursors(live, {})
        execute(
            "UPDATE _gapless_generations SET fingerprint = '', basis = '', failure = NULL "
            "WHERE id = $1",
            live.id,
        )
