"""Profiles a file, plans its columns, then drafts its rows. Spark's executors run this too."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

from gapless.connectors.importer.drafts import Draft, Drafter, Roles
from gapless.connectors.importer.grid_drafts import GridDrafter
from gapless.connectors.importer.identity import OPENING_ROWS
from gapless.connectors.importer.inference import Inference
from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.payloads import Converters
from gapless.connectors.importer.rows import Record, RowReader
from gapless.connectors.importer.shapes import classifier, outliner
from gapless.connectors.importer.styles import Styles
from gapless.connectors.importer.survey import Profile, survey, survey_grid
from gapless.errors import InvalidInput
from gapless.schema import log_schema, widening
from gapless.schema.types import Columns, StructType

T = TypeVar("T")

_PROGRESS_ROWS = 5000


@dataclass(frozen=True)
class ImportPlan:
    """What the first pass has decided, and the second follows."""

    options: ImportOptions
    root: Profile
    row_type: StructType
    roles: Roles
    styles: Styles
    notes: tuple[str, ...]


def first_pass(
    reader: RowReader, options: ImportOptions, report: Callable[[int], None] = lambda _: None
) -> tuple[Profile, int]:
    classify = classifier(options, all_text=reader.delimiter is not None)
    if grid := reader.grid:
        blocks = grid.blocks(_first_rows(grid.chunks(), sys.maxsize, report))
        return survey_grid(reader.declared, grid, blocks, classify, outliner(options))
    return survey(reader.declared, _reporting(reader.rows(), report), classify)


def make_plan(
    root: Profile,
    delimiter: str | None,
    options: ImportOptions,
    saved: Columns | None,
    *,
    is_empty: bool,
) -> ImportPlan:
    """Decides the log's columns. Unless the log `is_empty`, its stored events must still fit."""
    roles, styles = Roles.find(root, options), Styles(root, delimiter)
    overrides = {root.find(name, "--column"): of for name, of in options.columns.items()}
    inference = Inference(styles, overrides, roles.names)
    row_type = inference.row_type(root, None if saved is None else StructType(saved))
    fix = "Give yours another name, with --rename {name}=source{name}."
    log_schema.check_reserved(row_type.fields, fix)
    log_schema.check_names(row_type.fields)
    if not is_empty:
        _check_stored_events_fit(row_type.fields, saved or {})
    return ImportPlan(options, root, row_type, roles, styles, tuple(inference.notes))


def second_pass(
    reader: RowReader,
    count: int,
    plan: ImportPlan,
    report: Callable[[int], None] = lambda _: None,
    *,
    spelled: bool,
) -> Iterator[Draft]:
    """Drafts the first `count` rows. Any that were added since the first pass are left out."""
    spelled = spelled and not (plan.options.id or plan.options.file_id)  # ids need no row hashes
    converters = Converters(plan.options, plan.styles)
    drafter = Drafter(plan.root, plan.row_type, plan.roles, converters)
    if not (grid := reader.grid):
        rows = _reporting(islice(reader.rows(), count), report)
        opening = drafter.drafts(islice(rows, OPENING_ROWS), spelled=True)
        return chain(opening, drafter.drafts(rows, spelled=spelled))
    blocks = grid.blocks(_first_rows(grid.chunks(), count, report))
    start: list[Record] = []
    while len(start) < OPENING_ROWS and (block := next(blocks, None)):
        start += block
    by_column = GridDrafter(drafter, grid, converters, plan.row_type, plan.root)
    opening = drafter.drafts(grid.rows(start[:OPENING_ROWS]), spelled=True)
    others = filter(None, chain([start[OPENING_ROWS:]], blocks))
    rest = (by_column.drafts(block, spelled=spelled) for block in others)
    return chain(opening, chain.from_iterable(rest))


def _check_stored_events_fit(columns: Columns, saved: Columns) -> None:
    for name, old in saved.items():
        if not widening.holds(columns[name], old):
            raise InvalidInput(
                f"Column {name!r} is stored as {old}, and those events may not fit "
                f"{columns[name]}. Leave out its --column, or import into a new log."
            )


def _first_rows(
    chunks: Iterable[list[Record]], count: int, report: Callable[[int], None]
) -> Iterator[list[Record]]:
    done = 0
    for chunk in chunks:
        yield chunk[: count - done]
        before, done = done, min(count, done + len(chunk))
        for step in range(before // _PROGRESS_ROWS, done // _PROGRESS_ROWS):
            report((step + 1) * _PROGRESS_ROWS)
        if done == count:
            break
    report(done)


def _reporting(rows: Iterable[T], report: Callable[[int], None]) -> Iterator[T]:
    done = 0
    for done, row in enumerate(rows, 1):
        if done % _PROGRESS_ROWS == 0:
            report(done)
        yield row
    report(done)
