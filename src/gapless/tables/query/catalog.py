"""The tables that a query may read, and the kinds of value in their columns."""

from dataclasses import dataclass
from enum import Enum, auto

from gapless.core.database import Database
from gapless.errors import InvalidInput

_OURS = ("_gapless", "gapless_", "sqlite_")


class ValueKind(Enum):
    """As much of a type as is needed to make SQLite compute and print what PostgreSQL would."""

    DECIMAL = auto()
    FLOAT = auto()
    BIGINT = auto()
    INTEGER = auto()
    BOOLEAN = auto()
    TIMESTAMP = auto()
    DATE = auto()
    JSON = auto()
    OTHER = auto()

    @classmethod
    def declared_as(cls, declared: str) -> "ValueKind":
        return _DECLARED.get(declared.upper().partition("(")[0].strip(), cls.OTHER)


_DECLARED = {
    "DECIMAL_TEXT": ValueKind.DECIMAL,
    "TIMESTAMP_TEXT": ValueKind.TIMESTAMP,
    "DATE_TEXT": ValueKind.DATE,
    "JSON_TEXT": ValueKind.JSON,
    "BOOLEAN": ValueKind.BOOLEAN,
    **dict.fromkeys(("BIGINT", "INTEGER"), ValueKind.BIGINT),
    **dict.fromkeys(("REAL", "FLOAT", "DOUBLE", "DOUBLE PRECISION"), ValueKind.FLOAT),
}


@dataclass(frozen=True)
class QueryTable:
    name: str
    columns: dict[str, str]
    """The declared type of each column."""


def find_table(database: Database, name: str) -> QueryTable:
    """The table of this name, in any letter case."""
    names = [found for (found,) in database.rows(database.list_tables)]
    for found in names:
        if found.lower() == name.lower():
            return QueryTable(found, database.columns(found))
    tables = [found for found in names if not found.startswith(_OURS)]
    listing = f"There are: {', '.join(tables)}" if tables else "There are no tables yet"
    raise InvalidInput(
        f"There is no table {name!r}. {listing}. `gapless run --once` builds a table for each "
        "file under projections/. So does a `gapless run` that is under way, given a moment."
    )
