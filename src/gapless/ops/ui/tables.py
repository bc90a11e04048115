"""Reads a table's definition and one page of its rows, without Spark and without a full scan."""

import inspect
from contextlib import suppress
from typing import Any

from msgspec import Struct

from gapless.core.database import identifier
from gapless.errors import GaplessError, InvalidInput
from gapless.schema import code
from gapless.tables.context import ProjectContext
from gapless.tables.models.shape import Column
from gapless.tables.models.table import ModelTable
from gapless.tables.projections import definitions
from gapless.tables.projections.python.fold import FoldPlan
from gapless.tables.projections.python.frame import FramePlan
from gapless.tables.projections.sql.planner import SqlPlan
from gapless.tables.query.text import plain_text

PAGE_ROWS, MAX_PAGES, MAX_CHARACTERS = 25, 4_000, 300


class RowsPage(Struct, frozen=True):
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    size: int
    """The number of rows in the table."""
    is_estimate: bool
    number: int
    """1 is the first page, and -1 the last."""
    page_size: int
    has_more: bool
    """Whether rows follow, on the side away from the end that `number` counts from."""
    rows: list[list[str | None]]


class TableView(Struct, frozen=True):
    query: str | None
    page: RowsPage | None = None
    """None while there is no table."""


def view(project: ProjectContext, name: str, number: int) -> TableView:
    """Only a projection's own name reaches SQL, and never the text of a request."""
    if not 0 < abs(number) <= MAX_PAGES:
        raise InvalidInput(
            f"The pages go {MAX_PAGES * PAGE_ROWS:,} rows from either end. Use `gapless query` "
            "to find others."
        )
    defined, models = definitions.load(project.root, project.settings), project.models
    query = None if name in defined.bad else _query(project, defined.get(name))
    with models.database.snapshot():
        if not (live := models.find(name)) or (table := models.table(live)).flaws():
            return TableView(query)
        return TableView(query, _page(table, number))


def _query(project: ProjectContext, definition: definitions.Definition) -> str | None:
    if isinstance(plan := definition.plan, SqlPlan):
        return plan.text.strip()
    with suppress(OSError, TypeError, AttributeError, GaplessError):  # it has just been edited
        if isinstance(plan, FramePlan):
            return inspect.getsource(plan.function)
        if isinstance(plan, FoldPlan):
            module = code.module(project.root, plan.address.module)
            return inspect.getsource(getattr(module, plan.address.name))
    return None


def _page(table: ModelTable, number: int) -> RowsPage:
    shape, dialect = table.shape, table.database.dialect
    found = _rows(table, (abs(number) - 1) * PAGE_ROWS, PAGE_ROWS + 1, from_end=number < 0)
    rows = [
        [_text(column, dialect, value) for column, value in zip(shape.columns, row, strict=True)]
        for row in found[:PAGE_ROWS][:: 1 if number > 0 else -1]
    ]
    size = table.dialect.size()
    is_estimate = size >= table.dialect.counts_up_to
    more = len(found) > PAGE_ROWS
    return RowsPage(
        shape.columns, shape.key or (), size, is_estimate, number, PAGE_ROWS, more, rows
    )


def _rows(table: ModelTable, skip: int, count: int, *, from_end: bool) -> list[tuple[Any, ...]]:
    """Rows in the order of the key's index, or as they are stored where there is no key."""
    names = ", ".join(f"{table}.{identifier(name)}" for name in table.shape.names)
    terms, parts = table.dialect.stored_order()
    if table.shape.key:
        terms, parts = [f"{table}.{identifier(name)}" for name in table.shape.key], ["true"]
    order, database = ", ".join(term + " DESC" * from_end for term in terms), table.database
    rows: list[tuple[Any, ...]] = []
    for where in reversed(parts) if from_end else parts:
        source, limit = f"FROM {table} WHERE {where}", count - len(rows)
        select = f"SELECT {names} {source} ORDER BY {order} LIMIT {limit:d} OFFSET {skip:d}"
        rows += database.rows(select)
        if len(rows) == count:
            break
        skip = 0 if rows else skip - database.rows(f"SELECT count(*) {source}")[0][0]
    return rows


def _text(column: Column, dialect: str, stored: object) -> str | None:
    if stored is None:
        return None
    text = plain_text(column.readable(dialect, stored))
    return text[:MAX_CHARACTERS] + "…" * (len(text) > MAX_CHARACTERS)
