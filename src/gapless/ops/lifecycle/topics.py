"""Finds the topics that are provably a log's own, since no other may be deleted with it."""

from contextlib import closing

from gapless.core.events import Head
from gapless.kafka.failures import TopicMissing
from gapless.kafka.log_topic import LogTopic
from gapless.store import identity
from gapless.store.relay.progress import ProgressStore
from gapless.tables.context import ProjectContext


def of_log(project: ProjectContext, log: str) -> tuple[list[str], list[str]]:
    """The log's own topics, and a sentence for each other one that it names."""
    if project.uses_local_kafka and not (project.state_directory / "kafka").exists():
        return [], []
    settings, own, notes = project.settings, list[str](), list[str]()
    claimed = identity.load(project.store.notes, log).topic
    cluster, _, former = claimed.partition(" ")  # the settings may name another by now
    foreign = set(map(settings.topic, settings.topics))
    for name in sorted({settings.topic(log), former} - {""}):
        with closing(LogTopic(project.kafka, name)) as topic:
            if name == former and topic.address() != claimed:
                notes.append(f"Its topic {name} in the Kafka cluster {cluster} stays.")
            try:
                if name not in foreign and _is_own(project, log, topic):
                    own.append(name)
                elif topic.extent():
                    notes.append(f"The topic {name} here is not this log's, and stays.")
            except TopicMissing:
                pass
    return own, notes


def _is_own(project: ProjectContext, log: str, topic: LogTopic) -> bool:
    store = project.store
    topic.identity = identity.load(store.notes, log).id
    if firsts := topic.first_record_headers():
        return all(
            first.identity == topic.identity
            if first.identity
            else store.has(log, partition, Head(first.position, first.checksum))
            for partition, first in firsts.items()
        )
    extent, histories = topic.extent(), ProgressStore(store, log).load().offset_histories
    is_relayed = any(each.topic_id == extent.id for each in histories.values())
    return is_relayed and not any(extent.offsets.values())
