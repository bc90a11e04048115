"""Fills a shadow beside a live read model, and lets it take over once it is at least as far."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress

from msgspec.structs import replace
from pyspark.sql import SparkSession

from gapless.errors import GaplessError, InvalidInput, Rejected, Superseded
from gapless.projector.generation_start import adopt, begin
from gapless.projector.inputs.following import follow
from gapless.projector.inputs.foreign_history import refuse_shrinking
from gapless.projector.inputs.reader import Reader, StoreReader
from gapless.projector.lost_rows import lost_place, save_if_lost
from gapless.projector.projector import Projector
from gapless.projector.recomputer import Recomputer
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations, rewinds
from gapless.tables.models.cursor import Cursor, Cursors
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition

_log = logging.getLogger(__name__)
_STAND_STILL_SECONDS = 60.0


def rebuild(
    project: ProjectContext,
    spark: SparkSession,
    definition: Definition,
    *,
    from_snapshot: bool = False,
    accept_loss: bool = False,
    tell: Callable[[str], None] = _log.warning,
) -> Generation:
    """If it fails or is killed, the live read model is as it was.

    `tell` hears of each file in which rows were saved that the store cannot give again.
    """
    models, name = project.models, definition.name
    if adopt(models, definition) is None:
        begin(project, spark, definition, Role.LIVE)
    if project.has_store:
        rewinds.fence_if_ahead(project.store, models.get(name))
    is_foreign = any(log in project.settings.topics for log in definition.decoders)
    guards_rows = is_foreign and not (accept_loss or from_snapshot)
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
                live = generations.stand_still(models, name, _STAND_STILL_SECONDS)
                # A later discard gives `live` a new revision, which refuses the takeover.
                if (following := generations.follow_discards(models, shadow, live)) is None:
                    _log.info("%s: an applied event was discarded meanwhile. Starting again.", name)
                    generations.stand_still(models, name, 0)
                    shadow = new_shadow()
                    continue
                has_news, shadow = following != shadow, following
                if has_news or is_foreign or _lagging(project, definition, shadow, live):
                    shadow = _catch_up(filler, shadow)
                if guards_rows:  # retention may have moved on meanwhile
                    refuse_shrinking(project, definition, live)
                _refuse_losses(shadow)
                if _lagging(project, definition, shadow, live):
                    cause = " ".join(shadow.holds) or "Kafka lacks events that the table has."
                    raise GaplessError(
                        f"The rebuild of {name} cannot draw level, so the table stays as it is. "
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
            generations.stand_still(models, name, 0)
        raise


def _snapshot(project: ProjectContext, definition: Definition) -> Generation:
    snapshot = project.models.find(definition.name, Role.SNAPSHOT)
    if snapshot is None or not definition.matches(snapshot.fingerprint):
        raise InvalidInput(
            f"{definition.name} has no snapshot of its present query. "
            "Rebuild it without --from-snapshot."
        )
    if place := lost_place(project, snapshot):
        raise InvalidInput(
            f"The snapshot of {definition.name} has events that the store has lost, up to {place}. "
            "Rebuild it without --from-snapshot."
        )
    return snapshot


def _drop_lost_snapshot(project: ProjectContext, name: str, *, is_saved: bool) -> None:
    """No rebuild can begin at it, and each would save it again."""
    snapshot = project.models.find(name, Role.SNAPSHOT)
    if is_saved and snapshot and lost_place(project, snapshot):
        generations.end(project.models, snapshot)


def _filler(
    project: ProjectContext, spark: SparkSession, definition: Definition
) -> Projector | Recomputer:
    if definition.is_recomputed:
        return Recomputer(project, spark, definition, interval=0)
    [log], settings = definition.plan.logs, definition.settings
    reader: Reader
    if project.has_store and log not in project.settings.topics:
        reader = StoreReader(project, spark, log, settings)
    else:
        reader = follow(project, spark, log, settings, applies_deletes=True)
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
    for cursor in (cursor for log in shadow.cursors.values() for cursor in log.values()):
        if cursor.place and cursor.place.loss:
            raise GaplessError(
                f"The rebuild of {shadow.name} met a loss, so the table stays as it is. "
                f"{cursor.place.loss.cause} Rebuild it again, without a snapshot, or have the "
                "topic keep its records and tombstones for longer."
            )


def _lagging(
    project: ProjectContext, definition: Definition, shadow: Generation, live: Generation
) -> bool:
    """A live cursor in a history that the log has given up is nothing to draw level with."""
    return any(
        shadow.cursor(log, partition).head.position < cursor.head.position
        and not cursor.diverged
        and _is_reachable(project, log, partition, cursor, shadow.cursor(log, partition))
        for log in live.cursors.keys() & set(definition.plan.logs)
        for partition, cursor in live.cursors[log].items()
    )


def _is_reachable(
    project: ProjectContext, log: str, partition: int, live: Cursor, shadow: Cursor
) -> bool:
    if log in project.settings.topics:
        return shadow.hold is not None  # otherwise it has read the topic to its end
    return not project.has_store or project.store.has(log, partition, live.head)


def _take_over(
    project: ProjectContext, definition: Definition, shadow: Generation, live: Generation
) -> bool:
    cursors: Cursors = shadow.cursors
    if project.has_store and not definition.is_recomputed:  # the shadow has not read Kafka
        cursors = {
            log: {
                p: replace(c, offset_history=live.cursor(log, p).offset_history)
                for p, c in partitions.items()
            }
            for log, partitions in cursors.items()
        }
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
