"""Where a log's columns come from: its event classes, or else schemas/LOG.toml."""

from collections.abc import Callable
from pathlib import Path

from gapless.core import settings
from gapless.core.limits import toml
from gapless.errors import InvalidInput, did_you_mean
from gapless.schema import catalog, log_schema
from gapless.schema.decoding import Decoder
from gapless.schema.fingerprints.fstrings import Style
from gapless.schema.from_json import JsonColumns
from gapless.schema.records.writer_schemas import Writers
from gapless.schema.typed_decoder import TypedColumns
from gapless.tables.projections.topic_decoder import (
    ForeignColumns,
    IngestedChanges,
    with_own_columns,
)
from gapless.tables.projections.views import field_of


def decoder(
    root: Path,
    log: str,
    types: frozenset[str] | None = None,
    uses: Callable[[str], bool] = lambda _: True,
) -> Decoder:
    """The log's decoder, for a projection that reads these event types and uses these columns."""
    columns, declared = log_schema.load(root, log), _with_topics(root)
    if topic := declared.topics.get(log):
        if columns is None:
            raise InvalidInput(
                f"The topic {log!r} has no schema in {log_schema.FOLDER}/. "
                f"`gapless inspect {log} --save` writes one."
            )
        writers = Writers(root, topic, declared.schema_registry)
        return ForeignColumns(log, with_own_columns(columns, topic), topic, writers, uses)
    for name, topic in declared.topics.items():
        if topic.ingest_into == log and topic.envelope == "debezium":
            own = with_own_columns(columns or decoder(root, name).columns, topic)
            return IngestedChanges(own, name, topic)
    if columns is not None:
        return JsonColumns(columns)
    if (events := catalog.reader(root, log)).kinds:
        return TypedColumns(root, events, types, uses)
    for name, topic in declared.topics.items():
        if topic.ingest_into == log:
            return JsonColumns(decoder(root, name).columns)
    if any(log == (source.log or name) for name, source in declared.sources.items()):
        raise InvalidInput(
            f"The log {log!r} has no schema yet. `gapless run --once` takes it from its source."
        )
    raise InvalidInput(
        f"The log {log!r} has no schema in {log_schema.FOLDER}/; `gapless import` saves one, or "
        "events.py can declare its events. No projection has that name either. "
        + did_you_mean(log, [*log_schema.logs(root), *catalog.logs(root)])
    )


def is_log(root: Path, name: str) -> bool:
    """Whether the project declares a log or a topic of this name, with a schema or not yet."""
    declared = _with_topics(root)
    names = {*log_schema.logs(root), *catalog.logs(root), *declared.topics}
    names |= {topic.ingest_into for topic in declared.topics.values() if topic.ingest_into}
    return name in names | {source.log or each for each, source in declared.sources.items()}


def former_fingerprint(found: Decoder, uses: Callable[[str], bool], style: Style) -> str:
    """The decoder's fingerprint in release 0.1. Only event classes bring Python code into it."""
    if isinstance(found, TypedColumns):
        return found.former_fingerprint(uses, style)
    return found.fingerprint


def check_topic(root: Path, name: str) -> None:
    """Refuse a declared topic that cannot be read as declared, before any projection reads it."""
    found = decoder(root, name)
    assert isinstance(found, ForeignColumns)
    if found.settings.dedupe_by:
        field_of(found.columns, found.settings.dedupe_by)
    for setting in ("key_column", "headers_column"):
        if (column := getattr(found.settings, setting)) and column not in found.columns:
            raise InvalidInput(
                f"{setting} names no column of {log_schema.FOLDER}/{name}.toml. "
                f"`gapless inspect {name} --save` adds it."
            )
    found.writers.unwrapper((), ())


def _with_topics(root: Path) -> settings.Settings:
    """The settings, only if they declare a topic or source: tests need not set their `${VAR}`s."""
    try:
        document = toml.read(root / settings.FILE_NAME)
    except (OSError, InvalidInput):
        document = {}
    return settings.load(root) if {"topics", "sources"} & set(document) else settings.Settings()
