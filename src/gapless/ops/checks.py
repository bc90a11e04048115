"""Data checks: projections with `expect = "empty"`, each of whose rows is a violation."""

import json
import math
from collections.abc import Collection

from msgspec import Struct

from gapless.core.database import identifiers
from gapless.errors import counted
from gapless.tables.context import ProjectContext
from gapless.tables.models.shape import Column
from gapless.tables.projections import definitions

SAMPLE_ROWS = 10


class Check(Struct, frozen=True):
    rows: int
    sample: list[dict[str, object]] = []
    """Up to `SAMPLE_ROWS` of them."""

    @property
    def advice(self) -> list[str]:
        return [f"It should be empty, and has {counted(self.rows, 'row')}."] * bool(self.rows)


def of(project: ProjectContext, name: str) -> Check | None:
    """The check's result. It is None if the projection is no check, or has no usable table."""
    if not project.settings.projection(name).expect:
        return None
    models = project.models
    with (database := models.database).snapshot():
        if not (live := models.find(name)) or (table := models.table(live)).flaws():
            return None
        [(count,)] = database.rows(f"SELECT count(*) FROM {table}")
        order = f"ORDER BY {identifiers(live.shape.key)}" if live.shape.key else ""
        select = f"SELECT {identifiers(live.shape.names)} FROM {table} {order} LIMIT {SAMPLE_ROWS}"
        rows = database.rows(select)
    sample = [
        {
            c.name: _value(c, database.dialect, v)
            for c, v in zip(live.shape.columns, row, strict=True)
        }
        for row in rows
    ]
    return Check(count, sample)


def failing(project: ProjectContext, only: Collection[str] = ()) -> dict[str, Check]:
    """The checks that have rows, among the tables that `gapless run --only` keeps."""
    names = [name for name, each in sorted(project.settings.projections.items()) if each.expect]
    if only and "projector" not in only:
        # A role that keeps no table may have no access to the read models.
        defined = definitions.load(project.root, project.settings).good if names else {}
        kept = {each.name for name in only if name in defined for each in defined[name].group}
        names = [name for name in names if name in kept]
    return {name: check for name in names if (check := of(project, name)) and check.rows}


def _value(column: Column, dialect: str, stored: object) -> object:
    value = column.readable(dialect, stored)
    # JSON has no NaN or infinity, and its encoder would write null.
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
