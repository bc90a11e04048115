"""Reads Parquet, whose columns bring their own types."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gapless.connectors.importer.readers.text import check_unpacked, open_bytes
from gapless.connectors.importer.rows import BadRow, Row, RowReader, too_deep, too_many_columns
from gapless.core import limits
from gapless.errors import InvalidInput

_BATCH_ROWS, _BATCH_BYTES = 1024, 32_000_000
_SHORT_BYTES = 1000
_FIX = "Write it again without compression and dictionaries, or as smaller files"
_EXAMPLES = (
    (pa.types.is_boolean, False),
    (pa.types.is_integer, 0),
    (pa.types.is_floating, 0.0),
    (pa.types.is_date, date.min),
    (pa.types.is_timestamp, datetime.min.replace(tzinfo=UTC)),
    (pa.types.is_binary, b""),
)


def read(path: Path) -> RowReader:
    with _open(path) as file:
        schema = file.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise InvalidInput("Two of its columns have the same name. Rename one.")
    if len(schema.names) > limits.COLUMNS:
        raise too_many_columns()
    declared = {column.name: _example(column.type, 0) for column in schema}
    packed, at_once = path.stat().st_size, _rows_at_once(path)

    def rows() -> Iterator[Row]:
        with _open(path) as file:
            size = done = 0
            for batch in file.iter_batches(at_once, use_threads=False):
                check_unpacked(size := size + _variable_bytes(batch), packed, _FIX)
                yield from enumerate(_rows(batch, done), done + 1)
                done += len(batch)

    return RowReader(rows, declared, unit="row")


def _rows(batch: Any, done: int) -> list[dict[str, Any]]:
    try:
        rows: list[dict[str, Any]] = batch.to_pylist()
    except (OverflowError, ValueError):
        for row, (name, column) in product(
            range(len(batch)), zip(batch.schema.names, batch.columns, strict=True)
        ):
            try:
                column[row].as_py()
            except (OverflowError, ValueError) as error:
                is_time = isinstance(error, OverflowError) or "year" in str(error)
                cause = (
                    "has a time outside the years 1 to 9999"
                    if is_time
                    else f"cannot be read ({error})"
                )
                raise BadRow(
                    done + row + 1, name, f"The value {cause}. Correct it, or make it null."
                ) from None
        raise
    return rows


def _rows_at_once(path: Path) -> int:
    """Picks a batch size from the metadata, since a few bytes can unpack to very many values."""
    with _open(path) as file:
        groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        chunks = [[group.column(n) for n in range(group.num_columns)] for group in groups]
        texts = {
            c.path_in_schema for each in chunks for c in each if c.physical_type == "BYTE_ARRAY"
        }
    size = sum(max(c.total_uncompressed_size, c.num_values) for each in chunks for c in each)
    check_unpacked(size, path.stat().st_size, _FIX)
    widest = 1
    with _open(path, read_dictionary=list(texts)) as file:
        for number, (group, columns) in enumerate(zip(groups, chunks, strict=True)):
            if rows := group.num_rows:
                values = sum(chunk.num_values for chunk in columns) // rows
                width = sum(_most_bytes(file, number, chunk, rows) for chunk in columns) // rows
                _check_row(values, width)
                widest = max(widest, width)
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // widest))


def _check_row(values: int, size: int) -> None:
    if values > limits.ROW_VALUES or size > limits.UNPACKED_BYTES:
        raise InvalidInput(
            f"Its rows unpack to more than {limits.ROW_VALUES:,} values or "
            f"{limits.UNPACKED_BYTES:,} bytes each. Write smaller rows."
        )


def _most_bytes(file: Any, group: int, chunk: Any, rows: int) -> int:
    """Bounds a column chunk's unpacked size. Each value may be its dictionary's longest."""
    stored, values = int(chunk.total_uncompressed_size), int(chunk.num_values)
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page:
        return max(stored, 8 * values)
    if stored * values // rows <= _SHORT_BYTES:
        return stored * values
    first = next(file.iter_batches(1, [group], [chunk.path_in_schema], use_threads=False))
    return stored + values * _longest(first.column(0))


def _longest(column: Any) -> int:
    if pa.types.is_dictionary(column.type):
        return int(pc.max(pc.binary_length(column.dictionary)).as_py() or 0)
    if pa.types.is_struct(column.type):
        return max(map(_longest, column.flatten()), default=0)
    return _longest(column.values) if pa.types.is_nested(column.type) else 0


def _variable_bytes(batch: Any) -> int:
    """Counts the bytes of texts and nested values. The others were counted from the metadata."""
    return sum(each.nbytes for each in batch.columns if not pa.types.is_primitive(each.type))


@contextmanager
def _open(path: Path, **options: Any) -> Iterator[Any]:
    with open_bytes(path) as raw:
        try:
            # INT96 times overflow as nanoseconds, silently, outside the years 1677 to 2262.
            yield pq.ParquetFile(
                raw,
                buffer_size=1 << 20,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                **options,
            )
        except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
            raise InvalidInput(f"It cannot be read as Parquet ({error}). Write it again.") from None


def _example(of: Any, depth: int) -> Any:
    """Returns a value that gives a column its type even if all its rows are null."""
    if depth > limits.DEPTH:
        raise InvalidInput(too_deep(0).problem)
    if pa.types.is_struct(of):
        return {field.name: _example(field.type, depth + 1) for field in of}
    if pa.types.is_map(of):
        return [(_example(of.key_type, depth + 2), _example(of.item_type, depth + 2))]
    if pa.types.is_list(of) or pa.types.is_large_list(of):
        return [_example(of.value_type, depth + 1)]
    if pa.types.is_decimal(of):
        return Decimal(0).scaleb(-of.scale)
    return next((example for matches, example in _EXAMPLES if matches(of)), None)
