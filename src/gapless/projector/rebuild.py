"""Fills a shadow generation beside the live one, and swaps them once the shadow has caught up."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress

from pyspark.sql import SparkSession

from gapless.errors import GaplessError, InvalidInput, Rejected, Superseded
from gapless.projector.generation_start import adopt, begin
from gapless.projector.inputs.base import Input
from gapless.projector.inputs.kinds import inputs_of
from gapless.projector.lost_rows import refuse_shrinking, save_if_lost
from gapless.projector.projector import Projector
from gapless.projector.recomputer import Recomputer
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.cursor import losses
from gapless.tables.models.models import Generation, Role
from gapless.tables.models.rewinds import fence_if_ahead, lost_position
from gapless.tables.projections.definitions import Definition

_log = logging.getLogger(__name__)
_SUSPEND_SECONDS = 60.0


def rebuild(
    project: ProjectContext,
    spark: SparkSession,
    definition: Definition,
    *,
    from_snapshot: bool = False,
    accept_loss: bool = False,
    tell: Callable[[str], None] = _log.warning,
) -> Generation:
    """Rebuild a read model. If this fails or is killed, the live table is unchanged.

    `tell` gets a message for each file of exported rows that the store cannot supply again.
    """
    models, name = project.models, definition.name
    if adopt(models, definition) is None:
        begin(project, spark, definition, Role.LIVE)
    fence_if_ahead(project, models.get(name))
    inputs, guards_rows = inputs_of(project, definition), not (accept_loss or from_snapshot)
    is_comparable = all(each.has_positions for each in inputs)
    if guards_rows:
        refuse_shrinking(project, definition, models.get(name))

    def new_shadow() -> Generation:
        if from_snapshot:
            return generations.restore(models, _snapshot(project, definition))
        return begin(project, spark, definition, Role.SHADOW)

    shadow, unsaved = new_shadow(), [Role.LIVE, Role.SNAPSHOT]
    try:
        with closing(_filler(project, spark, definition)) as filler:
            while True:
                shadow = _catch_up(filler, shadow)
                live = generations.suspend(models, name, _SUSPEND_SECONDS)
                # A later discard gives `live` a new revision, which refuses the takeover.
                if (following := generations.follow_discards(models, shadow, live)) is None:
                    _log.info("%s: an applied event was discarded meanwhile. Starting again.", name)
                    generations.suspend(models, name, 0)
                    shadow = new_shadow()
                    continue
                has_changed, shadow = following != shadow, following
                if has_changed or not is_comparable or _is_behind(inputs, shadow, live):
                    shadow = _catch_up(filler, shadow)
                if guards_rows:  # retention may have moved on meanwhile
                    refuse_shrinking(project, definition, live)
                _refuse_losses(shadow)
                if _is_behind(inputs, shadow, live):
                    cause = " ".join(shadow.holds) or "Kafka lacks events that the table has."
                    raise GaplessError(
                        f"The rebuild of {name} cannot catch up, so the table stays as it is. "
                        + cause.partition(" See it with")[0]
                        + f' With on_bad_event = "quarantine" in [projections.{name}], a rebuild '
                        "sets bad events aside."
                    )
                for role in list(unsaved):
                    if saved := save_if_lost(project, name, role):
                        unsaved.remove(role)
                        tell(saved)
                if _take_over(project, definition, shadow, live):
                    _drop_lost_snapshot(project, name, is_saved=Role.SNAPSHOT not in unsaved)
                    return models.get(name)
    except BaseException:
        with suppress(GaplessError):
            generations.end(models, shadow)
            generations.suspend(models, name, 0)
        raise


def _snapshot(project: ProjectContext, definition: Definition) -> Generation:
    snapshot = project.models.find(definition.name, Role.SNAPSHOT)
    if snapshot is None or not definition.matches(snapshot.fingerprint):
        raise InvalidInput(
            f"{definition.name} has no snapshot of its present query. "
            "Rebuild it without --from-snapshot."
        )
    if position := lost_position(project, snapshot):
        raise InvalidInput(
            f"The snapshot of {definition.name} has events that the store has lost, up to "
            f"{position}. Rebuild it without --from-snapshot."
        )
    return snapshot


def _drop_lost_snapshot(project: ProjectContext, name: str, *, is_saved: bool) -> None:
    """Drop a snapshot with lost events. No rebuild can use it, and each would export it again."""
    snapshot = project.models.find(name, Role.SNAPSHOT)
    if is_saved and snapshot and lost_position(project, snapshot):
        generations.end(project.models, snapshot)


def _filler(
    project: ProjectContext, spark: SparkSession, definition: Definition
) -> Projector | Recomputer:
    if definition.is_recomputed:
        return Recomputer(project, spark, definition, interval=0)
    [source] = inputs_of(project, definition)
    reader = source.rebuild_reader(spark, definition.settings)
    return Projector(project, spark, definition, reader)


def _catch_up(filler: Projector | Recomputer, shadow: Generation) -> Generation:
    while True:
        projected = filler.step(shadow)
        if projected.generation.id != shadow.id:
            raise Superseded(f"Another rebuild of {shadow.name} has replaced this one.")
        before, shadow = shadow.events, projected.generation
        if shadow.events != before:
            _log.info("%s: rebuilt from %s events.", shadow.name, f"{shadow.events:,}")
        if not projected.has_more:
            return shadow


def _refuse_losses(shadow: Generation) -> None:
    for loss in losses(shadow.cursors):
        raise GaplessError(
            f"The rebuild of {shadow.name} met a loss, so the table stays as it is. {loss.cause} "
            "Rebuild it again, without a snapshot, or have the topic keep its records and "
            "tombstones for longer."
        )


def _is_behind(inputs: list[Input], shadow: Generation, live: Generation) -> bool:
    """The shadow need not catch up with a cursor in a history that its input has given up."""
    return any(
        shadow.cursor(each.name, partition).head.position < cursor.head.position
        and not cursor.diverged
        and each.must_reach(partition, cursor, shadow.cursor(each.name, partition))
        for each in inputs
        for partition, cursor in live.cursors.get(each.name, {}).items()
    )


def _take_over(
    project: ProjectContext, definition: Definition, shadow: Generation, live: Generation
) -> bool:
    cursors = {log: dict(partitions) for log, partitions in shadow.cursors.items()}
    for each in () if definition.is_recomputed else inputs_of(project, definition):
        for p, cursor in shadow.cursors.get(each.name, {}).items():
            cursors[each.name][p] = each.cursor_after_rebuild(live.cursor(each.name, p), cursor)
    try:
        generations.take_over(project.models, shadow, live, cursors, definition.settings.indexes)
    except Superseded:
        current = project.models.find(shadow.name, Role.SHADOW)
        if current is None or current.id != shadow.id:
            raise
        return False
    except Rejected as error:
        raise GaplessError(
            f"The rebuilt rows break a rule on the table {shadow.name}, which stays as it is. "
            f"{error} Change the rule or the query."
        ) from error
    return True
