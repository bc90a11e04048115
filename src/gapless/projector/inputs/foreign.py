"""A foreign topic as an input. Kafka has the only copy of its records. It imports no Spark."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gapless.core.settings import ProjectionSettings
from gapless.errors import GaplessError, Unavailable
from gapless.kafka.foreign_follower import Follower, losses
from gapless.kafka.foreign_lag import topic_lag
from gapless.kafka.foreign_offsets import find_shrinkage
from gapless.kafka.foreign_topic import ForeignTopic
from gapless.projector.inputs.base import Input, InputStatus, Lag
from gapless.schema.decoding import Decoder
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor, Cursors, PartitionCursors, foreign_offsets
from gapless.tables.models.models import Generation
from gapless.tables.operators import repeats
from gapless.tables.projections.views import Deduplication

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from gapless.projector.inputs.reader import Reader


class ForeignInput(Input):
    has_positions = is_divisible = False

    def __init__(self, project: ProjectContext, name: str) -> None:
        super().__init__(project, name)
        self._settings, self._topic = project.settings.topics[name], project.settings.topic(name)
        self.dedupe_by = self._settings.dedupe_by

    def reader(
        self, spark: SparkSession, settings: ProjectionSettings, relay_is_away: Callable[[], bool]
    ) -> Reader:
        from gapless.projector.inputs.foreign_reader import ForeignReader

        return ForeignReader(self._project, spark, self.name, settings)

    @staticmethod
    def pin(project: ProjectContext, names: Sequence[str]) -> Cursors:
        """The times are left out, so that the cursors change only when a topic does."""
        cursors: Cursors = {}
        for name in names:
            with closing(ForeignTopic(project.kafka, project.settings.topic(name))) as topic:
                follower = Follower(topic, project.settings.topics[name].max_age)
                plan = follower.plan(dict.fromkeys(topic.layout().offsets), 2**62)
                ends = follower.after(plan, {}, {}).items()
            cursors[name] = {p: Cursor.at(replace(at, safe_at=0.0, level_at=0.0)) for p, at in ends}
        return cursors

    def events(
        self, spark: SparkSession, cursors: PartitionCursors, decoder: Decoder | None = None
    ) -> DataFrame:
        from gapless.projector.inputs.foreign_records import from_kafka, is_skipped, is_too_old

        offsets = foreign_offsets(cursors)
        spans = {partition: range(at.origin, at.offset) for partition, at in offsets.items()}
        found = from_kafka(spark, self._project.kafka, self._topic, spans, self._settings)
        skipped = is_skipped(self._settings.tombstones)
        kept = found.where(f"NOT {skipped} AND NOT {is_too_old(offsets)}")
        return decoder.decode(kept) if decoder else kept

    def ends(self, cursors: PartitionCursors) -> dict[int, int]:
        return {partition: at.end for partition, at in foreign_offsets(cursors).items()}

    def status(self, live: Generation | None, outages: list[Unavailable]) -> InputStatus:
        """It does not start the local stack."""
        offsets = foreign_offsets(live.cursors.get(self.name, {})) if live else {}
        skipped = {
            "too old": sum(at.too_old for at in offsets.values()),
            "tombstones": sum(at.tombstones for at in offsets.values()),
        }
        if live and self.dedupe_by:
            keys = [repeats.COUNT, f"{self.name} {repeats.COUNT}"]
            skipped["repeats"] = sum(map(int, self._project.models.saved(live).get(keys).values()))
        try:
            if not (kafka := self._project.running_kafka()):
                return InputStatus(skipped=skipped)
            if outages:
                raise outages[0]
            found = topic_lag(kafka, self._topic, offsets)
        except GaplessError as error:
            if isinstance(error, Unavailable):
                outages.append(error)
            return InputStatus(failure=str(error), skipped=skipped)
        holds = (f"{loss.cause} `gapless run --once` shows the options." for loss in found.losses)
        lag = Lag(found.offsets, round(found.seconds, 3))
        return InputStatus(lag, next(holds, None), skipped=skipped)

    def prune_state(self, generation: Generation, dedupe: Deduplication) -> None:
        """Delete the values that have left the dedupe window. No batch depends on the timing."""
        offsets = foreign_offsets(generation.cursors.get(self.name, {})).values()
        if offsets and all(len(offsets) >= at.partitions for at in offsets):
            horizon = repeats.horizon(offsets, dedupe.window, int(time.time() * 1e6))
            self._project.models.database.execute(
                f"DELETE FROM {generation.state_table} "
                "WHERE key >= $1 AND key < $1 || '~' AND state < $2",
                *(dedupe.prefix + repeats.SEEN, repeats.spelled(horizon)),
            )

    def must_reach(self, partition: int, live: Cursor, shadow: Cursor) -> bool:
        return shadow.hold is not None  # otherwise it has read the topic to its end

    def missing_history(self, cursors: PartitionCursors, *, by_key: bool = False) -> str | None:
        if not cursors:
            return None
        offsets, by_key = foreign_offsets(cursors), by_key or self._settings.tombstones == "delete"
        applied = {p: at for p, at in offsets.items() if at.offset > at.origin or at.has_lost}
        with self._open() as topic:
            layout = topic.layout()
            lost = losses(topic, layout, applied)
        for partition, at in applied.items():
            if loss := lost.get(partition):
                return loss.cause
            if cause := find_shrinkage(at, partition, layout, by_key=by_key):
                return cause
        return None

    def is_compacted(self) -> bool:
        with self._open() as topic:
            return topic.layout().is_compacted

    def audit_doubt(self, cursors: PartitionCursors, has_quarantine: bool) -> str | None:
        if not cursors:
            return None
        with self._open() as topic:
            layout, read = topic.layout(), foreign_offsets(cursors)
        is_at_end = all(p in read and read[p].offset >= s.stop for p, s in layout.offsets.items())
        by_key = self._settings.tombstones == "delete"
        if not layout.is_compacted or (by_key and is_at_end and not has_quarantine):
            return None
        fix = " Audit it when it has caught up, with an empty quarantine." * by_key
        return (
            f"The table differs from what {layout.name} holds, but compaction may have dropped "
            f"records that it has applied.{fix}"
        )

    def _open(self) -> closing[ForeignTopic]:
        return closing(ForeignTopic(self._project.kafka, self._topic))
