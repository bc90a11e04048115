"""Defines what every source table offers: its columns, its chunks, and a chunk as a DataFrame."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput, did_you_mean
from gapless.schema.types import Columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_OPENERS = {
    **dict.fromkeys(("postgresql", "postgres"), "postgres:PostgresTable"),
    **dict.fromkeys(("mariadb", "mysql"), "mariadb:MariadbTable"),
    "cassandra": "cassandra:open_table",
}


@dataclass(frozen=True)
class TableLayout:
    columns: Columns
    key: tuple[str, ...]
    """The columns that tell one row from another."""
    numbers: dict[str, int] = field(default_factory=dict)
    """What identifies each column across a rename, if the database has that."""
    unbounded: frozenset[str] = frozenset()
    """The decimal columns that can hold more digits than their types here."""
    left_out: frozenset[str] = frozenset()
    """The table's other columns, which the settings do not select."""

    def chosen(self, settings: SourceSettings) -> "TableLayout":
        """Returns the columns that the settings select, with names as the table spells them."""
        key = tuple(self.find(name, "key") for name in settings.key) or self.key
        if not key:
            raise InvalidInput(
                f"{settings.table} has no primary key. Name columns that are unique together and "
                'never null, as in key = ["id"]. If it has none, add an identity column as its '
                "primary key."
            )
        roles = {role: getattr(settings, role) for role in ("stream", "type", "time", "poll")}
        wanted = {self.find(name, "columns") for name in settings.columns} or set(self.columns)
        wanted |= {*key, *(self.find(name, role) for role, name in roles.items() if name)}
        columns = {name: of for name, of in self.columns.items() if name in wanted}
        return replace(self, columns=columns, key=key, left_out=frozenset(self.columns) - wanted)

    def find(self, name: str, setting: str) -> str:
        alike = [each for each in self.columns if each.lower() == name.lower()]
        if not alike:
            known = did_you_mean(name, self.columns)
            raise InvalidInput(f"The table has no column {name!r}, which {setting} names. {known}")
        return name if name in alike else alike[0]


@dataclass(frozen=True)
class SourceChunk:
    """The rows above one bound, up to and including another. None is an end of the table.

    Only the table reads a bound. It is saved as the load's progress, and no row may cross it
    without a change of key.
    """

    after: str | None
    until: str | None


class SourceTable(ABC):
    """A table that one thread reads. Its methods raise `Unavailable` while the server is down."""

    layout: TableLayout
    """The selected columns, as `TableLayout.chosen` returns them."""

    @abstractmethod
    def chunks(self, after: str | None) -> Iterator[SourceChunk]:
        """Splits the rest of the table into one or more adjoining chunks of about `chunk_rows`."""

    @abstractmethod
    def read(self, spark: "SparkSession", chunk: SourceChunk) -> "DataFrame":
        """Reads the layout's columns in their order, each of its type or as text."""

    def is_outdated(self) -> bool:
        """Whether its columns have changed. A table that cannot tell is reopened for each pass."""
        return False

    @abstractmethod
    def close(self) -> None: ...


def open_table(settings: SourceSettings) -> SourceTable:
    scheme = settings.url.partition("://")[0].partition("+")[0]
    if scheme not in _OPENERS:
        raise InvalidInput(
            "A source's url must begin with postgresql://, mariadb:// or cassandra://. Check it "
            "in gapless.toml."
        )
    table: SourceTable = resolve_name(f"{__package__}.{_OPENERS[scheme]}")(settings)
    return table
