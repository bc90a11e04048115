"""How a read model stands in its foreign topics, and its ways on. Importing it imports no Spark."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gapless.errors import GaplessError, Unavailable
from gapless.kafka.foreign_offsets import ForeignOffset, Loss
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import places_of
from gapless.tables.models.models import Generation
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.filters import repeats

if TYPE_CHECKING:
    from gapless.kafka.foreign_lag import TopicLag

_EFFECTS = {
    "recreated": "adds the new topic's records to the table as it is",
    "expired": "goes on without them",
    "cut": "keeps the table and reads on from there, which may count records twice",
}


@dataclass
class ForeignStatus:
    lags: list[tuple[int, float]] | None = field(default_factory=list)
    """Offsets and seconds, for each topic. None if Kafka has not said."""
    trouble: str | None = None
    failure: str | None = None
    """Why Kafka has not said."""
    skipped: dict[str, int] = field(default_factory=dict)


class ForeignSurvey:
    """One look at a project. It starts no local stack, and waits for an absent Kafka only once."""

    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self._outage: Unavailable | None = None

    def of(self, definition: Definition, live: Generation | None) -> ForeignStatus:
        found, skipped = ForeignStatus(), Counter[str]()
        for name in (log for log in definition.plan.logs if log in self._project.settings.topics):
            places = places_of(live.cursors.get(name, {})) if live else {}
            for place in places.values():
                skipped.update({"too old": place.too_old, "tombstones": place.tombstones})
            if live and self._project.settings.topics[name].dedupe_by:
                saved = self._project.models.look_up_state(live, [repeats.COUNT])
                skipped["repeats"] = int(saved.get(repeats.COUNT, 0))
            try:
                asked = self._ask(name, places)
            except GaplessError as error:
                asked, found.failure = None, str(error)
            if asked is None or found.lags is None:
                found.lags = None
                continue
            found.lags.append((asked.offsets, round(asked.seconds, 3)))
            if asked.losses and not definition.is_recomputed:
                found.trouble = f"{asked.losses[0].cause} `gapless run --once` shows the ways on."
        found.skipped = dict(+skipped)
        return found

    def _ask(self, name: str, places: Mapping[int, ForeignOffset]) -> "TopicLag | None":
        from gapless.kafka.foreign_lag import standing
        from gapless.kafka.local import stack

        project, kafka = self._project, self._project.settings.kafka
        if project.uses_local_kafka:
            if not (address := stack.address(project.state_directory)):
                return None
            kafka = kafka | {"bootstrap.servers": address}
        if self._outage:
            raise self._outage
        try:
            return standing(kafka, project.settings.topic(name), places)
        except Unavailable as error:
            self._outage = error
            raise


def explained(name: str, loss: Loss) -> str:
    """The hold of a partition that has met a loss."""
    if loss.kind not in _EFFECTS:
        return f"{loss.cause} The table is reloaded."
    return (
        f"{loss.cause} `gapless resume {name} --accept-loss` {_EFFECTS[loss.kind]}; "
        f"`gapless rebuild {name} --accept-loss` fills it from what the topic holds now."
    )
