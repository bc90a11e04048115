"""Carries the recorded erasures out in the store, also those that a restore has undone."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from gapless.core import erased
from gapless.core.erased import FieldPaths, Mark
from gapless.core.events import StoredEvent
from gapless.errors import Denied
from gapless.kafka import record_format
from gapless.kafka.failures import TopicMissing
from gapless.kafka.log_topic import LogTopic
from gapless.ops.erasure.samples import Samples
from gapless.schema import blanking, catalog
from gapless.store import erasures, identity
from gapless.store.erasures import Page
from gapless.tables.context import ProjectContext


def carry_out(project: ProjectContext, log: str) -> list[str]:
    """All pending erasures share one pass. Returns the schema files that have lost a sample."""
    store = project.store
    if not (pending := erasures.progress(store.notes, log).pending):
        return []
    events = catalog.reader(project.root, log)
    recorded, number = erasures.pages(store.notes, log), pending[-1][0]
    with suppress(Denied):  # the check reports it
        erasures.copy(store.notes, project.models.notes, log, recorded)
    pages = [page for _, token in pending for page in recorded.get(token, ())]
    wanted, samples, partitions = _fields_by_event(pages), Samples(project.root, log), set()

    def erase(event: StoredEvent) -> StoredEvent:
        before, fields = erased.mark_of(event.metadata), wanted[event.id, erased.digest_of(event)]
        if before and before.covers(fields):
            return event
        payload = blanking.blanked(events, event, fields) if fields else b""
        fields = erased.merged(before.fields, fields) if before else fields
        return erased.marked(event, Mark(number, fields), payload)

    for page in pages:
        stored = page.stored(store, log)
        samples.drop_those_like(stored, page.fields)  # while the store still has the values
        store.erase(log, [event.id for event in stored], erase)
        partitions |= {event.partition for event in stored}
    erasures.note_stored(store.notes, log, number, partitions)
    return samples.changed


def _fields_by_event(pages: Iterable[Page]) -> dict[tuple[str, int], FieldPaths]:
    """What these pages erase in all, by each event's id and digest."""
    found: dict[tuple[str, int], FieldPaths] = {}
    for page in pages:
        for key in page.events.items():
            found[key] = erased.merged(found.get(key, page.fields), page.fields)
    return found


def requeue_undone(project: ProjectContext, log: str) -> bool:
    """Queue each erasure that the store has lost or undone. Returns whether there was one."""
    store = project.store
    lost = []
    with suppress(Denied):
        lost = [token for token, _ in erasures.lost(store, log, project.models.notes)]
        erasures.copy(project.models.notes, store.notes, log, lost)
    pending = {token for _, token in erasures.progress(store.notes, log).pending}
    undone = [
        token
        for token, pages in erasures.pages(store.notes, log).items()
        if token not in pending
        if token in lost or not all(page.is_carried_out(store, log) for page in pages)
    ]
    erasures.enqueue(store.notes, log, undone)
    return bool(undone)


def reapply(project: ProjectContext, log: str, topic: LogTopic) -> bool:
    """Erase again what the read models or Kafka know to be erased. Returns whether it had to."""
    is_on_kafka = _record_from_kafka(project, log, topic)
    is_undone = requeue_undone(project, log)
    carry_out(project, log)
    return is_on_kafka or is_undone


def _record_from_kafka(project: ProjectContext, log: str, topic: LogTopic) -> bool:
    """It reads only the partitions whose first or last record names an unknown erasure."""
    store, own = project.store, identity.load(project.store.notes, log).id
    try:
        spans = topic.extent().offsets
    except TopicMissing:
        return False
    known = erasures.progress(store.notes, log).partitions
    lasts = topic.record_headers({partition: span[-1:] for partition, span in spans.items()})
    edges = chain(topic.first_record_headers().items(), ((p, h) for p in lasts for h in lasts[p]))
    numbers: dict[int, int] = {}
    for p, header in edges:
        if header.may_be_of(own) and header.erasure > numbers.get(p, known.get(p, 0)):
            numbers[p] = header.erasure
    if not numbers:
        return False
    erasures.fence(store, log, "Kafka knows")
    marked: dict[FieldPaths, dict[str, int]] = {}
    for record in topic.read({partition: spans[partition] for partition in numbers}):
        found = record_format.read(record, own)
        if found and own in ("", found[0]) and (mark := erased.mark_of(found[2].metadata)):
            marked.setdefault(mark.fields, {})[found[2].id] = erased.digest_of(found[2])
    for fields, digests in marked.items():
        erasures.record(store.notes, log, fields, digests, after=max(numbers.values()))
    carry_out(project, log)
    erasures.note_known(store.notes, log, numbers)
    return True
