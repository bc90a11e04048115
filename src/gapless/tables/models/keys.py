"""Shorthands for the primary key of a read model's table."""

from gapless.errors import Rejected
from gapless.tables.models.table import ModelTable


def is_repeated(table: ModelTable, error: Rejected) -> bool:
    return table.dialect.is_duplicate_key(error)


def remove(table: ModelTable) -> None:
    table.dialect.drop_key()
