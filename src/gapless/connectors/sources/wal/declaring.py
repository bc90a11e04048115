"""Writes a database's tables into a project as captured sources, with their schemas."""

import logging
from collections.abc import Sequence
from contextlib import closing
from urllib.parse import urlsplit

from gapless.connectors.sources.source import Source
from gapless.connectors.sources.wal.slot import Slot
from gapless.connectors.sources.wal.table import CapturedTable
from gapless.connectors.topics.declaring import add_sections, name_for
from gapless.core import settings
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput
from gapless.schema import log_schema
from gapless.tables.context import ProjectContext

_log = logging.getLogger(__name__)


def declare(project: ProjectContext, url: str, tables: Sequence[str]) -> dict[str, str]:
    """Returns the tables by their sources' names. It declares none unless all can be captured."""
    expanded, names = settings.expand(url), dict[str, str]()
    if not expanded.startswith(("postgresql://", "postgres://")):
        raise InvalidInput("Only PostgreSQL can be captured. Give a URL with postgresql://.")
    taken = {*project.settings.sources, *project.settings.topics, *log_schema.logs(project.root)}
    for table in tables:
        if (name := name_for(table.rpartition(".")[2])) in {*taken, *names}:
            raise InvalidInput(
                f"The name {name!r} is taken. Declare {table} under another in gapless.toml."
            )
        names[name] = table
    with closing(Slot(SourceSettings(expanded, tables[0]), "")) as slot:
        for table in tables:
            captured = CapturedTable(SourceSettings(expanded, table), slot.database)
            fix = "Declare the source by hand, and leave the table's out of `columns`."
            log_schema.check_reserved(captured.layout.columns, fix)
    sections = {n: {"url": url, "table": table, "capture": "wal"} for n, table in names.items()}
    add_sections(project.root, {("sources", name): each for name, each in sections.items()})
    if "${" not in (urlsplit(url).password or "${"):
        _log.warning("%s now has a password. Replace it with a ${VAR}.", settings.FILE_NAME)
    with ProjectContext(project.root) as declared:
        for name in names:
            Source(declared, name).close()
    return names
