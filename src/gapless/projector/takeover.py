"""Decides whether shadows have caught up, and makes them all live in one transaction."""

from collections.abc import Sequence

from gapless.errors import GaplessError, Rejected, Superseded
from gapless.projector.group import Generations
from gapless.projector.inputs.kinds import inputs_of
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.cursor import Cursor, Cursors, losses
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition


def may_be_behind(
    project: ProjectContext, members: Sequence[Definition], shadows: Generations, live: Generations
) -> bool:
    is_comparable = all(i.has_positions for each in members for i in inputs_of(project, each))
    behind = (_is_behind(project, each, shadows[each.name], live[each.name]) for each in members)
    return not is_comparable or any(behind)


def require_caught_up(
    project: ProjectContext, members: Sequence[Definition], shadows: Generations, live: Generations
) -> None:
    for name, shadow in shadows.items():
        for loss in losses(shadow.cursors):
            raise GaplessError(
                f"The rebuild of {name} met a loss, so the table stays as it is. {loss.cause} "
                "Rebuild it again, without a snapshot, or have the topic keep its records and "
                "tombstones for longer."
            )
    for each in members:
        if _is_behind(project, each, shadow := shadows[name := each.name], live[name]):
            cause = " ".join(shadow.holds) or "Kafka lacks events that the table has."
            raise GaplessError(
                f"The rebuild of {name} cannot catch up, so the table stays as it is. "
                + cause.partition(" See it with")[0]
                + f' With on_bad_event = "quarantine" in [projections.{name}], a rebuild '
                "sets bad events aside."
            )


def take_over(
    project: ProjectContext, members: Sequence[Definition], shadows: Generations, live: Generations
) -> bool:
    """Return False if a live table has changed since it was read."""
    models, name = project.models, members[0].name
    cursors = {each.name: _cursors(project, each, shadows[each.name], live) for each in members}
    try:
        with models.committing(*live.values()):
            for each in members:
                name, indexes = each.name, each.settings.indexes
                generations.take_over(models, shadows[name], live[name], cursors[name], indexes)
    except Superseded:
        now = models.find_all(list(shadows), Role.SHADOW)
        if any(name not in now or now[name].revision != shadows[name].revision for name in shadows):
            raise
        return False
    except Rejected as error:
        raise GaplessError(
            f"The rebuilt rows break a rule on the table {name}, which stays as it is. "
            f"{error} Change the rule or the query."
        ) from error
    return True


def _is_behind(
    project: ProjectContext, definition: Definition, shadow: Generation, live: Generation
) -> bool:
    """The shadow need not catch up with a cursor in a history that its input has given up."""
    return any(
        shadow.cursor(each.name, partition).head.position < cursor.head.position
        and not cursor.diverged
        and each.must_reach(partition, cursor, shadow.cursor(each.name, partition))
        for each in inputs_of(project, definition)
        for partition, cursor in live.cursors.get(each.name, {}).items()
    )


def _cursors(
    project: ProjectContext, definition: Definition, shadow: Generation, live: Generations
) -> Cursors:
    cursors = {log: dict(partitions) for log, partitions in shadow.cursors.items()}
    for each in () if definition.is_recomputed else inputs_of(project, definition):
        for p, cursor in shadow.cursors.get(each.name, {}).items():
            known = (
                live[d.name].cursor(each.name, p)
                for d in (definition, *definition.group)
                if d.name in live
            )
            before = next((c for c in known if c.next_offset is not None), Cursor())
            cursors[each.name][p] = each.cursor_after_rebuild(before, cursor)
    return cursors
