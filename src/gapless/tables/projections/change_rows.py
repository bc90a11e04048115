"""What Debezium's changes add to `latest`, as a plain batch query. It imports no Spark."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gapless.schema.decoding import text
from gapless.schema.records.debezium import DELETED, FULL_ROWS, TRUNCATED, UNAVAILABLE
from gapless.schema.records.transcoder import TOMBSTONE
from gapless.schema.types import META_COLUMNS, quote

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_IS_ROW = f"_type NOT IN ('{DELETED}', '{TOMBSTONE}')"


def unavailable_error(column: str) -> str:
    """Spark SQL that fails, for the column whose name this expression gives."""
    cause = text(f", and no earlier change of its row has it. {FULL_ROWS}")
    return f"raise_error(concat('Debezium has left out the value of ', {column}, {cause}))"


def completed(changes: DataFrame, is_topic: bool) -> DataFrame:
    """The changes with their unavailable values, and as deletes if a truncate has followed them.

    A value that stays unavailable fails where it is read, in a key's last change only.
    """
    truncates = changes.where(f"_type = '{TRUNCATED}'").selectExpr(
        "collect_list(struct(_partition, _position, _time)) AS _gapless_truncates"
    )
    is_later = "t._time > _time"
    if is_topic:
        is_later = f"IF(t._partition = _partition, t._position > _position, {is_later})"
    names = [name for name in changes.columns if name not in (*META_COLUMNS, UNAVAILABLE)]
    window = "OVER (PARTITION BY _stream, _partition ORDER BY _position)"
    carried = (
        f"last(IF(array_contains({UNAVAILABLE}, {text(name)}), NULL, "
        f"named_struct('value', {quote(name)}, 'is_row', {_IS_ROW})), true) {window} "
        f"AS _gapless_{n}"
        for n, name in enumerate(names)
    )
    rows = changes.where(f"_type != '{TRUNCATED}'").crossJoin(truncates.hint("broadcast"))
    rows = rows.selectExpr(
        "*",
        *carried,
        f"exists(_gapless_truncates, t -> {is_later}) AS _gapless_is_truncated",
        f"lead(_position) {window} IS NULL AS _gapless_is_last",
    )
    matters = f"_gapless_is_last AND {_IS_ROW} AND NOT _gapless_is_truncated"
    values = {
        name: f"IF({matters} AND _gapless_{n}.is_row IS NOT TRUE, {unavailable_error(text(name))}, "
        f"_gapless_{n}.value)"
        for n, name in enumerate(names)
    }
    values["_type"] = f"IF(_gapless_is_truncated, '{DELETED}', _type)"
    values[UNAVAILABLE] = "CAST(NULL AS array<string>)"
    return rows.selectExpr(*(f"{values.get(n, quote(n))} AS {quote(n)}" for n in changes.columns))
