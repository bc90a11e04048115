"""Protects rows that cannot be computed again, before a rebuild or recomputation replaces them."""

import math
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import asdict

from gapless.core.database import identifier
from gapless.errors import GaplessError
from gapless.projector.inputs.kinds import inputs_of
from gapless.tables.context import ProjectContext
from gapless.tables.models.models import Generation, Role
from gapless.tables.models.rewinds import lost_position
from gapless.tables.projections.definitions import Definition


def refuse_shrinking(project: ProjectContext, definition: Definition, live: Generation) -> None:
    """Raise if an input can no longer supply all that the live table has applied."""
    is_waived = definition.is_recomputed and definition.settings.start == "earliest"
    if is_waived or live.role is not Role.LIVE:
        return
    for each in inputs_of(project, definition):
        if cause := each.missing_history(live.cursors.get(each.name, {})):
            always = f', or always with start = "earliest" in [projections.{live.name}]'
            raise GaplessError(
                f"{live.name} would lose rows if it were filled anew, so it stays as it is. "
                f"{cause} Fill it from what the topic holds now with `gapless rebuild {live.name} "
                f"--accept-loss`{always * definition.is_recomputed}. To keep all records from now "
                "on, ingest the topic into a log."
            )


def save_if_lost(project: ProjectContext, name: str, role: Role = Role.LIVE) -> str | None:
    """Export a generation with events that the store has lost. Return a message if it did."""
    generation = project.models.find(name, role)
    if generation is None or not (position := lost_position(project, generation)):
        return None
    what, suffix = ("snapshot", ".snapshot") if role is Role.SNAPSHOT else ("table", "")
    path = project.root / f"{name}{suffix}.{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}.lost.jsonl"
    cause = f"The {what} of {name} has events that the store has lost, up to {position}."
    encoder = msgspec.json.Encoder(enc_hook=str)
    draft = path.with_name(f".{path.name}.tmp")
    try:
        with draft.open("xb") as file, project.models.database.snapshot():
            for lines in _lines(project, project.models.get(name, role)):
                file.write(encoder.encode_lines(lines))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise GaplessError(
            f"{cause} Its rows cannot be saved in {project.root} ({error.strerror}), so they stay "
            "as they are. Run this where the project's folder is writable."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
    return f"{cause} Its rows are saved in {path.name}."


def _lines(project: ProjectContext, generation: Generation) -> Iterator[list[dict[str, Any]]]:
    """The tables are read as they are, since their definitions may be damaged too."""
    models, database = project.models, project.models.database
    yield [
        {"cursor": {"log": log, "partition": partition, "position": cursor.head.position}}
        for log, cursors in generation.cursors.items()
        for partition, cursor in cursors.items()
    ]
    for kind, table in (("row", models.table(generation)), ("state", models.state(generation))):
        if names := list(database.columns(table.name)):
            select = f"SELECT {', '.join(map(identifier, names))} FROM {table}"
            for rows in database.stream(select, 10_000):
                yield [{kind: dict(zip(names, map(spelled, row), strict=True))} for row in rows]
    entries = models.quarantine(generation).entries()
    yield [{"quarantine": asdict(entry) | {"event": asdict(entry.event)}} for entry in entries]


def spelled(value: Any) -> Any:
    """Return the value, or its name if it is a float that JSON has no number for."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
