"""Reads Kafka's record batches as Arrow columns, with no Python object for any record.

It checks only that it stays within the bytes. Its caller must verify what it gives by the log's
checksum, which covers more than Kafka's own CRC does.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from aiokafka import codec

from gapless.kafka.record_format import ADDRESS, BODY, HASHED, HEADERS, NUMBERS

Indexes: TypeAlias = np.ndarray[Any, Any]

_BATCH = struct.Struct(">qi4xb4xhi30xi")
"""A batch's first offset, length, magic, attributes, last offset delta and number of records."""
_BEFORE_LENGTH, _MAGIC, _CODEC_BITS = 12, 2, 7
_CODECS: tuple[Callable[[memoryview], Any], ...] = (
    *(memoryview, codec.gzip_decode, codec.snappy_decode),
    *(codec.lz4_decode, codec.zstd_decode),
)
_PART_BYTES = 8_000_000
_SIZES = [[1 + (first >> 1)] * 256 for first in range(128)] + [
    [2 + (first >> 1) + (second << 6) for second in range(128)] + [0] * 128 for first in range(128)
]
"""A record's size by its first two bytes, or 0 where its length takes more than those."""


@dataclass(frozen=True)
class RecordBatch:
    offsets: range
    codec: int
    records: memoryview


def split(fetched: bytes) -> Iterator[RecordBatch]:
    """Yield a fetch's whole batches. Raises `ValueError` for one that lacks some of its offsets."""
    data = memoryview(fetched)
    while len(data) >= _BATCH.size:
        first, length, magic, attributes, last, count = _BATCH.unpack_from(data)
        if (end := _BEFORE_LENGTH + length) > len(data):
            return
        if magic != _MAGIC or count != last + 1:
            raise ValueError(f"The batch at offset {first} is compacted, or of an old format.")
        offsets = range(first, first + count)
        yield RecordBatch(offsets, attributes & _CODEC_BITS, data[_BATCH.size : end])
        data = data[end:]


def read(batches: Iterable[RecordBatch], offsets: range) -> Iterator[dict[str, pa.Array]]:
    """Yield the records at these offsets in parts, as `record_format.read` would read each.

    The columns are `offset`, `erasure`, and those of `StoredEvent` that an event's digest covers,
    with its `version`. A gap in the offsets, or a stray record, raises an error.
    """
    data, first, end = bytearray(), offsets.start, None
    for batch in batches:
        if end not in (None, batch.offsets.start) or (end is None and first not in batch.offsets):
            raise ValueError(f"Records are missing before offset {batch.offsets.start}.")
        first, end = batch.offsets.start if not data else first, batch.offsets.stop
        data += memoryview(_CODECS[batch.codec](batch.records))
        if len(data) >= _PART_BYTES or end >= offsets.stop:
            wanted = range(max(first, offsets.start), min(end, offsets.stop))
            starts = _starts(data, wanted.stop - first)[wanted.start - first :]
            yield {"offset": pa.array(np.arange(wanted.start, wanted.stop))} | _events(data, starts)
            data = bytearray()


def _starts(data: bytearray, count: int) -> Indexes:
    """Where each record begins, and where the last one ends. Only this step needs a loop."""
    at, sizes = 0, _SIZES
    ends = [at := at + (sizes[data[at]][data[at + 1]] or _size(data, at)) for _ in range(count)]
    return np.insert(np.fromiter(ends, np.int64, count), 0, 0)


def _size(data: bytearray, at: int) -> int:
    return int(_Fields(data, np.array([at])).slices()[0, 1]) - at


class _Fields:
    """Reads the same field of many records at once. `at` is where each one's next field begins."""

    def __init__(self, data: bytearray, at: Indexes) -> None:
        self._bytes, self.at = np.frombuffer(data, np.uint8), at

    def numbers(self) -> Indexes:
        """Reads zigzag varints."""
        byte, self.at = self._bytes[self.at], self.at + 1
        value, has_more, shift = (byte & 0x7F).astype(np.int64), byte > 0x7F, 7
        while has_more.any():
            byte = self._bytes.take(self.at, mode="clip") * has_more
            value |= (byte & 0x7F).astype(np.int64) << shift
            self.at, has_more, shift = self.at + has_more, byte > 0x7F, shift + 7
            if shift > 70:
                raise ValueError("A number has more than 64 bits.")
        return (value >> 1) ^ -(value & 1)

    def slices(self) -> Indexes:
        """Reads lengths, and returns each value's start and end. A null is empty."""
        lengths = self.numbers().clip(0, len(self._bytes))
        start, self.at = self.at, self.at + lengths
        return np.stack([start, self.at], axis=1)

    def header(self) -> Indexes:
        self.slices()
        return self.slices()


def _events(data: bytearray, starts: Indexes) -> dict[str, pa.Array]:
    fields = _Fields(data, starts[:-1])
    fields.numbers()  # the record's length
    fields.at += 1  # its attributes
    fields.numbers()  # its timestamp
    fields.numbers()  # its offset
    found = {"stream": fields.slices(), "payload": fields.slices()}
    has_metadata = fields.numbers() > len(HEADERS)
    found |= {name: fields.header() for name in ("header", "id", "type", "content_type")}
    found["metadata"] = np.stack([fields.at, fields.at], axis=1)
    if has_metadata.any():
        rest = _Fields(data, fields.at[has_metadata])
        found["metadata"][has_metadata] = [rest.header() for _ in HEADERS[3:]][-1]
    if (found["metadata"][:, 1] > starts[1:]).any() or starts[-1] > len(data):
        raise ValueError("A record's fields run past its end.")
    columns = {name: _taken(data, slices) for name, slices in found.items()}
    return _numbers(columns.pop("header")) | columns


def _taken(data: bytearray, slices: Indexes) -> pa.Array:
    """The slices are in order, so they are every other value of an array over all the bytes."""
    buffers = [None, pa.py_buffer(slices.astype(np.int32)), pa.py_buffer(data)]
    with_gaps = pa.Array.from_buffers(pa.binary(), slices.size - 1, buffers)
    with_gaps.validate(full=True)
    return with_gaps.take(np.arange(0, slices.size, 2))


def _numbers(headers: pa.Array) -> dict[str, pa.Array]:
    def part(of: pa.Array, start: int, width: int = 2**30) -> pa.Array:
        return pc.binary_slice(of, start - 1, start - 1 + width)

    bodies, erasures = part(headers, BODY[2]), part(headers, *ADDRESS["erasure"])
    if pc.any(is_old := pc.starts_with(headers, "1 ")).as_py():
        bodies = pc.if_else(is_old, part(headers, BODY[1]), bodies)
        erasures = pc.if_else(is_old, b"0", erasures)
    rest = pc.split_pattern(part(bodies, HASHED + 2), " ", max_splits=1)
    return {
        "erasure": erasures.cast(pa.int64()),
        "version": part(bodies, *NUMBERS["version"]).cast(pa.int64()),
        "ends_append": pc.equal(part(bodies, HASHED, 1), b"1"),
        "time": pc.list_element(rest, 0).cast(pa.int64()),
        "schema_version": pc.list_element(rest, 1),
    }
