"""Maps a log's columns to BigQuery's names and types. It does no I/O."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gapless.errors import InvalidInput

_TYPES = {
    "string": "STRING",
    "boolean": "BOOL",
    "bigint": "INT64",
    "double": "FLOAT64",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "binary": "BYTES",
}
_LEGACY = {"BOOLEAN": "BOOL", "INTEGER": "INT64", "FLOAT": "FLOAT64"}
_RESERVED = re.compile(
    "_(TABLE_|FILE_|PARTITION|ROW_TIMESTAMP|_ROOT__|COLIDENTIFIER|CHANGE_)", re.IGNORECASE
)
_MAX_NAME = 300
_NUMERIC_SCALE, _NUMERIC_WHOLE_DIGITS = 9, 29


@dataclass(frozen=True)
class BigQueryColumn:
    source: str
    name: str
    """The name in BigQuery, which is safe between backticks."""
    type: str


def columns(dtypes: Sequence[tuple[str, str]]) -> list[BigQueryColumn]:
    """Map Spark's names and types. Nested values must already be JSON text."""
    found: dict[str, BigQueryColumn] = {}
    for source, kind in dtypes:
        column = BigQueryColumn(source, name(source), _type(kind))
        if (other := found.setdefault(column.name.lower(), column)) is not column:
            raise InvalidInput(
                f"BigQuery would merge the columns {other.source!r} and {source!r} as "
                f"{column.name!r}. Rename one, or take it out of the log's schema."
            )
    return list(found.values())


def name(source: str) -> str:
    """Return a name that BigQuery allows. It reserves `_partition`, among others."""
    allowed = re.sub(r"[^\w &%=+:<>#|-]", "_", source) or "_"
    return (f"_log{allowed}" if _RESERVED.match(allowed) else allowed)[:_MAX_NAME]


def missing(
    wanted: Sequence[BigQueryColumn], kept: Mapping[str, str], table: str
) -> list[BigQueryColumn]:
    """Return the columns that a table with these types lacks. Refuse a type that could round."""
    types = {name.lower(): _LEGACY.get(kind, kind) for name, kind in kept.items()}
    for column in wanted:
        kind = types.get(column.name.lower(), column.type)
        if kind != column.type and (column.type, kind) != ("NUMERIC", "BIGNUMERIC"):
            raise InvalidInput(
                f"BigQuery has {table}.{column.name} as {kind}, and the log needs {column.type}. "
                "Alter the column, or drop the table, which is then filled again."
            )
    return [column for column in wanted if column.name.lower() not in types]


def _type(kind: str) -> str:
    if not kind.startswith("decimal"):
        return _TYPES[kind]
    precision, scale = map(int, re.findall(r"\d+", kind))
    fits = scale <= _NUMERIC_SCALE and precision - scale <= _NUMERIC_WHOLE_DIGITS
    return "NUMERIC" if fits else "BIGNUMERIC"
