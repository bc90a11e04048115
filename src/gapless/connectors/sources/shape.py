"""Compares a table's columns with those that its source saw last, and decides what follows.

An added or widened column loses nothing, so the source goes on. A column that is renamed, dropped
or retyped would turn null or change its meaning in every query, so the source waits for consent.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gapless.connectors.sources.progress import KnownColumn
from gapless.connectors.sources.table import TableLayout
from gapless.errors import InvalidInput
from gapless.schema import log_schema, widening
from gapless.schema.types import ArrayType, Columns, Scalar, StructType, Type


@dataclass
class ShapeChange:
    added: list[str] = field(default_factory=list)
    widened: Columns = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    """The new names, by the old ones. Only PostgreSQL tells a rename from a drop and an add."""
    dropped: list[str] = field(default_factory=list)
    retyped: dict[str, tuple[Type, Type]] = field(default_factory=dict)

    @property
    def breaks(self) -> list[str]:
        """A clause for each change that needs consent."""
        return [
            *(f"the column {old!r} was renamed to {new!r}" for old, new in self.renamed.items()),
            *(f"the column {name!r} is gone" for name in self.dropped),
            *(f"the column {n!r} changed from {a} to {b}" for n, (a, b) in self.retyped.items()),
        ]

    def require_consent(self, source: str, table: str) -> None:
        if self.breaks:
            raise InvalidInput(
                f"In {table}, {' and '.join(self.breaks)}. Undo that, or run `gapless reconcile "
                f"{source} --accept-schema` and then adapt the queries that read it."
            )

    def applied_to(self, saved: Columns) -> Columns:
        """Returns the log's schema after this change. It reads every event that is stored."""
        columns = {}
        for name, of in saved.items():
            if name in self.widened:
                of = wider(of, self.widened[name]) or of
            elif name in self.retyped:
                new = self.retyped[name][1]
                of = wider(of, new) or Scalar.STRING  # any JSON value reads as a string
            if name not in self.dropped and name not in self.renamed:
                columns[name] = of
        return columns


def known_columns(layout: TableLayout) -> dict[str, KnownColumn]:
    return {n: KnownColumn(str(of), layout.numbers.get(n)) for n, of in layout.columns.items()}


def compare(known: Mapping[str, KnownColumn], layout: TableLayout) -> ShapeChange:
    change = ShapeChange(added=[name for name in layout.columns if known and name not in known])
    new_names = {layout.numbers[name]: name for name in change.added if name in layout.numbers}
    for name, column in known.items():
        if name in layout.columns:
            old, new = log_schema.parse_type(column.type), layout.columns[name]
            if wider(old, new) is None:
                change.retyped[name] = old, new
            elif old != new:
                change.widened[name] = new
        elif column.number in new_names:
            change.renamed[name] = new_names[column.number]
        elif name not in layout.left_out:
            change.dropped.append(name)
    return change


def wider(old: Type, new: Type) -> Type | None:
    """Returns the type for the values of both, or None if they are different kinds of value."""
    if widening.is_exact(old) and widening.is_exact(new):
        return widening.widened(old, {new})
    if isinstance(old, ArrayType) and isinstance(new, ArrayType):
        element = wider(old.element, new.element)
        return ArrayType(element) if element else None
    has_grown = isinstance(old, StructType) and widening.holds(new, old)
    return new if has_grown or old == new else None
