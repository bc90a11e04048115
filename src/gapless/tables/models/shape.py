"""The columns and the key of a read model's table."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gapless.errors import InvalidInput
from gapless.tables.changes import Relation
from gapless.tables.models.dialects import DIALECTS
from gapless.tables.models.dialects.base import kind_of
from gapless.tables.models.dialects.postgres import MAX_NAME_BYTES as MAX_NAME_BYTES
from gapless.tables.models.dialects.postgres import clipped as clipped


class Column(Struct, frozen=True, array_like=True):
    name: str
    type: str
    """The type as Spark spells it."""

    @property
    def kind(self) -> str:
        return kind_of(self.type)

    def declared(self, dialect: str) -> str:
        return DIALECTS[dialect].declared(self.type)

    def to_database(self, dialect: str, values: list[Any]) -> list[Any]:
        return DIALECTS[dialect].to_database(self.type, values)

    def from_database(self, dialect: str, values: Sequence[Any]) -> Sequence[Any]:
        return DIALECTS[dialect].from_database(self.name, self.type, values)

    def readable(self, dialect: str, stored: object) -> object:
        """A value to show. One of another type, which was written by hand, stays as it is."""
        try:
            [value] = self.from_database(dialect, [stored])
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return stored
        return value


class Shape(Struct, frozen=True, omit_defaults=True):
    columns: tuple[Column, ...]
    key: tuple[str, ...] | None
    deletes_by_value: bool = False
    """Whether rows leave though it has no key. An index on whole rows then finds them."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def check(self, dialect: str, indexes: Sequence[Sequence[str]]) -> None:
        """Refuse unsupported types, colliding column names and indexes on unknown columns."""
        kept: dict[str, str] = {}
        for column in self.columns:
            if column.kind not in DIALECTS[dialect].types:
                raise InvalidInput(
                    f"Column {column.name!r} has the type {column.type}, which a table cannot "
                    "keep. CAST it to a number, a string, a date or a timestamp."
                )
            short = DIALECTS[dialect].stored_name(column.name).lower()
            if short in kept:
                raise InvalidInput(
                    f"The database would merge the columns {kept[short]!r} and {column.name!r}. "
                    f"Rename one with AS, so that they differ in the first {MAX_NAME_BYTES} bytes."
                )
            kept[short] = column.name
        for index in indexes:
            self.resolve(index)

    def resolve(self, names: Sequence[str]) -> list[str]:
        """The columns that these names mean, in any letter case."""
        known = {name.lower(): name for name in self.names}
        if unknown := [name for name in names if name.lower() not in known]:
            raise InvalidInput(
                f"An index names the column {unknown[0]!r}, and the table has "
                f"{', '.join(self.names)}. Correct `indexes` in gapless.toml."
            )
        return [known[name.lower()] for name in names]


def shape_of(relation: Relation) -> Shape:
    columns = tuple(Column(each.name, each.dataType.simpleString()) for each in relation.schema)
    return Shape(columns, relation.key, relation.key is None and not relation.is_append_only)
