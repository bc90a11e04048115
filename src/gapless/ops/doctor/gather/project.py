"""Gathers a project's facts for the doctor: its logs, projection cursors and databases."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gapless.errors import GaplessError, InvalidInput
from gapless.ops.doctor.facts import LogFacts, Outage, ReaderFacts, Subject
from gapless.ops.doctor.gather import databases, slots
from gapless.tables.context import ProjectContext


@dataclass
class Holdings:
    """The facts about a project. Logs and readers are keyed by the name of their topic."""

    subjects: list[Subject] = field(default_factory=list)
    logs: dict[str, LogFacts] = field(default_factory=dict)
    readers: dict[str, list[ReaderFacts]] = field(default_factory=dict)
    topics: set[str] = field(default_factory=set)
    mirror_prefix: str = ""

    def is_mirror(self, group: str, topic: str) -> bool:
        """Return whether a group only mirrors a projection, whose cursors are checked directly."""
        return topic in self.topics and group.startswith(self.mirror_prefix)


def holdings(project: ProjectContext) -> Holdings:
    settings = project.settings
    found = Holdings(mirror_prefix=settings.monitoring.mirror_prefix)
    for part in ("store", "models") if project.has_store else ("models",):
        url = project.store_url if part == "store" else project.models_url
        try:
            found.subjects += databases.durability(url, part)
            if not databases.has_tables(url, part):
                continue
            if part == "store":
                found.logs = dict(_logs(project))
            for topic, reader in _readers(project) if part == "models" else ():
                found.readers.setdefault(topic, []).append(reader)
        except InvalidInput:
            raise
        except GaplessError as error:
            found.subjects.append(Outage(f"[{part}]", str(error)))
    found.subjects += slots.of_sources(settings.sources)
    found.topics = {*found.logs, *found.readers}
    found.topics |= {settings.topic(name) for name in (*settings.logs, *settings.topics)}
    found.topics |= {source.topic for source in settings.sources.values() if source.topic}
    return found


def _logs(project: ProjectContext) -> Iterator[tuple[str, LogFacts]]:
    for log in project.store.logs():
        configured = project.settings.logs.get(log.name)  # which the next append will apply
        limit = configured.max_event_bytes if configured else log.max_event_bytes
        yield project.settings.topic(log.name), LogFacts(log.name, log.partitions, limit)


def _readers(project: ProjectContext) -> Iterator[tuple[str, ReaderFacts]]:
    """Yield projections that depend on Kafka. The others backfill expired events from the store."""
    for live in project.models.live_generations():
        for log, cursors in live.cursors.items():
            for partition, cursor in cursors.items():
                has_read = bool(cursor.offset_history.checkpoints)
                needs_kafka = cursor.foreign or (has_read and not project.has_store)
                if needs_kafka and (offset := cursor.next_offset) is not None:
                    reader = ReaderFacts(f"projection {live.name}", partition, offset)
                    yield project.settings.topic(log), reader
