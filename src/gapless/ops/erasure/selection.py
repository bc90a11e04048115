"""Finds the events to erase, and refuses an erasure that could not be carried out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gapless.core import erased, limits
from gapless.core.erased import FieldPaths
from gapless.core.events import StoredEvent
from gapless.errors import InvalidInput, counted, did_you_mean
from gapless.projector.inputs.logs import LogInput
from gapless.schema import blanking, catalog
from gapless.schema.decoding import PART, PROBLEM, stored_id
from gapless.schema.types import META_COLUMNS, Columns
from gapless.tables.context import ProjectContext
from gapless.tables.projections import logs

_IDS_PER_READ = 2000


@dataclass
class Selection:
    log: str
    fields: FieldPaths = ()
    digests: dict[str, int] = field(default_factory=dict)
    """The digest of each event that is not yet erased so, by its id."""
    streams: set[str] = field(default_factory=set)
    partitions: set[int] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)


def select(
    project: ProjectContext,
    log: str,
    streams: Sequence[str],
    where: str | None,
    fields: Sequence[str],
) -> Selection:
    """With neither streams nor a condition, it selects nothing."""
    _check(project, log, streams, where, fields)
    columns, events = _columns(project, log), catalog.reader(project.root, log)
    paths = tuple(sorted({(name,) if name in columns else (*name.split("."),) for name in fields}))
    found, unseen, has_tried = Selection(log, paths), set(paths), False
    chosen = _of_streams(project, log, streams) if where is None else _where(project, found, where)
    for event in chosen:
        mark = erased.mark_of(event.metadata)
        if mark and mark.covers(paths):
            unseen = set() if mark.fields else unseen
            continue
        if paths:
            blanking.blanked(events, event, paths)
            blanking.check_upcast(events, event, paths)
            present = {path for path in paths if blanking.has_field(events, event, path)}
            unseen, has_tried = unseen - present, True
            if not present:
                continue
        found.digests[event.id] = erased.digest_of(event)
        found.streams.add(event.stream)
        found.partitions.add(event.partition)
        _check_count(len(found.digests))
    for name in erased.names(sorted(unseen)) if has_tried else ():
        if name not in columns:
            raise InvalidInput(
                f"None of these events has a field {name!r}. {did_you_mean(name, columns)}"
            )
        found.warnings.append(f"None of these events has stored a field {name!r}.")
    return found


def _check(
    project: ProjectContext,
    log: str,
    streams: Sequence[str],
    where: str | None,
    fields: Sequence[str],
) -> None:
    if log in project.settings.topics:
        raise InvalidInput(
            f"{log} is a foreign topic, which Gapless only reads. Have its owner delete the "
            "records, and then run `gapless rebuild --accept-loss` for its tables."
        )
    if fence := project.store.log(log).fence:
        raise InvalidInput(fence)
    if streams and where is not None:
        raise InvalidInput(
            "Give streams or a condition, and not both. A condition can test _stream."
        )
    if where is not None and not where.strip():
        raise InvalidInput(
            "The condition is empty. Write one, such as \"email = 'ada@example.com'\"."
        )
    if fields and not streams and where is None:
        raise InvalidInput("Say whose fields to erase, with --stream or --where.")
    for name in META_COLUMNS.keys() & fields:
        raise InvalidInput(f"{name} cannot be erased, since it says which event this is.")


def _columns(project: ProjectContext, log: str) -> Columns:
    """A log needs no schema to be erased by stream."""
    return logs.decoder(project.root, log).columns if logs.is_log(project.root, log) else {}


def _of_streams(project: ProjectContext, log: str, streams: Sequence[str]) -> Iterator[StoredEvent]:
    for stream in dict.fromkeys(streams):
        version = 0
        while page := project.store.read_stream(log, stream, version, _IDS_PER_READ):
            yield from page
            version = page[-1].version
        if not version:
            raise InvalidInput(
                f"{log} has no stream {stream!r}. Check its name, which is case-sensitive."
            )


def _where(project: ProjectContext, found: Selection, condition: str) -> Iterator[StoredEvent]:
    from gapless.tables.spark import frames, session

    log, spark, parts = found.log, project.spark(), 0
    events = LogInput(project, log).events(spark, LogInput.pin(project, [log])[log])
    with session.translating():
        decoded = logs.decoder(project.root, log).decode(events)
        with frames.pinned(decoded) as rows:
            rows.createOrReplaceTempView(log)
            matching, id = spark.table(log).where(condition), f"{stored_id(rows.columns)} AS id"
            chosen = matching.selectExpr(id).distinct()
            ids = chosen.limit(limits.ERASED_EVENTS + 1).toArrow()[0].to_pylist()
            if PART in rows.columns:
                parts = rows.selectExpr(id).join(chosen, "id", "semi").count() - matching.count()
            unreadable = rows.where(f"{PROBLEM} IS NOT NULL").select("_stream").distinct()
            streams = sorted(row[0] for row in unreadable.limit(11).collect())
    _check_count(len(ids))
    if parts:
        found.warnings.append(
            f"An upcaster splits these events, so this also reaches {counted(parts, 'part')} that "
            "the condition does not select. Append again what must stay."
        )
    if streams:
        found.warnings.append(
            "The condition could not test the fields of bad events, which are in the streams "
            f"{', '.join(map(repr, streams[:10]))}{' and more' * (len(streams) > 10)}. Look at "
            "them, and erase them by their _id or their stream."
        )
    for start in range(0, len(ids), _IDS_PER_READ):
        yield from project.store.find(log, ids[start : start + _IDS_PER_READ]).values()


def _check_count(events: int) -> None:
    if events > limits.ERASED_EVENTS:
        raise InvalidInput(
            f"One erasure takes at most {counted(limits.ERASED_EVENTS, 'event')}. Narrow it, or "
            "divide it, as by _partition."
        )
