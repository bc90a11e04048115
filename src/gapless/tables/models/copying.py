"""Encodes Arrow rows as CSV for PostgreSQL's COPY, with no Python object for any value."""

from collections.abc import Iterator
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gapless.core.events import to_micros
from gapless.errors import Rejected

_OPTIONS = csv.WriteOptions(include_header=False, batch_size=4096)
_FIRST, _LAST = (to_micros(each.replace(tzinfo=UTC)) for each in (datetime.min, datetime.max))  # noqa: DTZ901
_DAY = 86_400_000_000


def can_copy(rows: pa.Table) -> bool:
    return not any(pa.types.is_binary(t) or pa.types.is_large_binary(t) for t in rows.schema.types)


def as_csv(rows: pa.Table) -> Iterator[memoryview]:
    """Yields blocks of CSV. Text is always quoted, so that only null is empty."""
    for batch in rows.to_batches(20_000):
        sink = pa.BufferOutputStream()
        try:
            batch.validate(full=True)
            csv.write_csv(
                pa.table([*map(_plain, batch.columns)], batch.column_names), sink, _OPTIONS
            )
        except pa.ArrowInvalid as error:
            raise Rejected(f"A value cannot be kept in a table: {error}.") from None
        yield memoryview(sink.getvalue())


def _plain(values: pa.Array) -> pa.Array:
    if pa.types.is_float32(values.type):
        return values.cast(pa.float64())
    if pa.types.is_date32(values.type):
        _require_years(values.cast(pa.int32()), _DAY)
    if pa.types.is_timestamp(values.type):
        _require_years(values.cast(pa.int64()), 1)
        return values.cast(pa.timestamp("us"))  # in UTC, as the session is
    return values


def _require_years(numbers: pa.Array, micros: int) -> None:
    for extreme in filter(None, pc.min_max(numbers).as_py().values()):
        if not _FIRST <= extreme * micros <= _LAST:
            raise Rejected("A value cannot be kept in a table: its year is not 1 to 9999.")
