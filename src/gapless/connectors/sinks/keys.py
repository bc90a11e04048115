"""Finds the column by which a sink detects duplicates. Importing it imports no Spark."""

from dataclasses import dataclass

from gapless.core.settings import check_name
from gapless.errors import InvalidInput
from gapless.projector.inputs.kinds import input_named
from gapless.schema.types import META_COLUMNS, Columns, quote
from gapless.tables.context import ProjectContext
from gapless.tables.projections import logs
from gapless.tables.projections.views import field_of


@dataclass(frozen=True)
class DedupeKey:
    column: str
    value: str
    """The key's expression in Spark SQL."""


def check(project: ProjectContext, name: str) -> DedupeKey | None:
    """Refuse a sink that cannot work as declared. It contacts no server."""
    settings = project.settings.sinks[check_name("sink", name)]
    field = settings.dedupe_by or input_named(project, settings.log).dedupe_by
    try:
        columns = logs.decoder(project.root, settings.log).columns
        return _key(columns | META_COLUMNS, field) if field else None
    except InvalidInput as error:
        raise InvalidInput(f"[sinks.{name}]: {error}") from None


def _key(columns: Columns, field: str) -> DedupeKey:
    """A nested field gets a column of its own, so that the destination can compare it."""
    path = field_of(columns, field)
    if path == ("_stream",):
        return DedupeKey("_stream", "nullif(_stream, '')")  # a foreign record may have no key
    column = path[0] if len(path) == 1 else "_" + "_".join(path)
    if len(path) > 1 and column.lower() in map(str.lower, columns):
        raise InvalidInput(f"dedupe_by needs the column {column}, which the log has for itself.")
    return DedupeKey(column, ".".join(map(quote, path)))
