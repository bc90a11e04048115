"""Reports the fields that have arrived on foreign topics, and that their schemas still lack."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

from gapless.errors import GaplessError, counted
from gapless.kafka.foreign_offsets import unknown_fields
from gapless.schema.records.conforming import has_path
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursors, foreign_offsets
from gapless.tables.projections.logs import decoder

UnknownFields = dict[str, dict[str, int]]
"""By topic, then by path: how many records had the field."""

_NAMED = 10


def in_cursors(project: ProjectContext, cursors: Cursors) -> UnknownFields:
    found: UnknownFields = {}
    for topic, own in cursors.items():
        found |= still_unknown(project, topic, unknown_fields(foreign_offsets(own).values()))
    return found


def still_unknown(project: ProjectContext, log: str, counts: Mapping[str, int]) -> UnknownFields:
    with suppress(GaplessError):  # its readers report a broken schema
        columns = decoder(project.root, log).columns if counts else {}
        renames = topic.rename if (topic := project.settings.topics.get(log)) else {}
        counts = {p: n for p, n in counts.items() if not has_path(columns, renames.get(p, p))}
    return {log: dict(counts)} if counts else {}


def advice(found: UnknownFields) -> list[str]:
    lines = []
    for topic, counts in found.items():
        named = (f"{path!r} ({counted(n, 'record')})" for path, n in islice(counts.items(), _NAMED))
        more = f" and {len(counts) - _NAMED} more" * (len(counts) > _NAMED)
        lines.append(
            f"The schema of {topic} lacks fields that its records have: {', '.join(named)}{more}. "
            f"`gapless inspect {topic} --save` adds them."
        )
    return lines
