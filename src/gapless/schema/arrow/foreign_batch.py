"""Decodes a batch of a foreign topic's records, which all become JSON first."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from gapless.errors import Rejected
from gapless.schema.arrow.columns import arrow_type
from gapless.schema.arrow.json_batch import JsonBatch
from gapless.schema.decoding import PROBLEM
from gapless.schema.records import debezium
from gapless.schema.records.conforming import Conformer
from gapless.schema.records.transcoder import TOMBSTONE, encode
from gapless.schema.records.unwrapping import Record, Unwrapper
from gapless.schema.types import META_COLUMNS, ArrayType, Columns, StructType

INPUTS = ("stream", "type", "metadata", "payload")
ROWS = "_gapless_rows"
"""The one column of a topic whose values are arrays of rows."""
OWN = {f"_gapless{name}": META_COLUMNS[name] for name in ("_stream", "_type", "_time")}
"""What a record's key and envelope say of these metadata columns, or else null."""
_TOO_NARROW = r"its type, (array<)*(bigint|decimal\(\d+,\d+\))>*\.$"


class _Metadata(msgspec.Struct):
    """What `foreign_records` keeps of a record beside its value."""

    key: str | None = None
    """In hexadecimal digits."""
    headers: list[tuple[str, str | None]] = []


_METADATA = msgspec.json.Decoder(_Metadata)


@dataclass(slots=True)
class Read:
    stream: str
    type: str
    payload: bytes = b"{}"
    time: int | None = None
    problem: str | None = None
    unknown: set[str] = field(default_factory=set)
    """The paths of its fields that no column takes."""


class ForeignBatch:
    """It gives the structs of `fields`, then `PROBLEM`."""

    def __init__(self, topic: str, columns: Columns, unwrapper: Unwrapper) -> None:
        self._section, self._unwrapper, settings = (
            f"[topics.{topic}]",
            unwrapper,
            unwrapper.settings,
        )
        self._is_array, self._deletes = (
            settings.envelope == "array",
            settings.tombstones == "delete",
        )
        self._widen = f"If it is a number, `gapless inspect {topic} --save` widens the column."
        self._is_plain, self._conformer = unwrapper.is_plain, Conformer(columns, settings.rename)
        read: Columns = {ROWS: ArrayType(StructType(columns))} if self._is_array else columns
        self._json, self.fields = JsonBatch(read), read | OWN

    def __call__(self, events: pa.RecordBatch) -> pa.StructArray:
        found = list(self.read(events))
        *values, problems = self._json(pa.array([e.payload for e in found], pa.binary())).flatten()
        own = ([e.stream for e in found], [e.type for e in found], [e.time for e in found])
        values += map(pa.array, own, map(arrow_type, OWN.values()))
        faults = pa.array([each.problem for each in found], pa.string())
        if problems.null_count < len(problems):
            problems = pc.replace_substring_regex(problems, _TOO_NARROW, rf"\0 {self._widen}")
        problems = pc.coalesce(faults, problems)
        return pa.StructArray.from_arrays([*values, problems], [*self.fields, PROBLEM])

    def read(self, events: pa.RecordBatch) -> Iterator[Read]:
        for stream, kind, metadata, payload in zip(
            *(events[n].to_pylist() for n in INPUTS), strict=True
        ):
            found, value = Read(stream, kind), None if kind == TOMBSTONE else payload
            try:
                if not self._is_plain:
                    self._unwrap(found, record(metadata, value))
                elif value is not None:
                    found.payload = self._conformer.json(self._unwrapper.json(value), found.unknown)
            except Rejected as error:
                found.problem = str(error)
            found.problem = self._refusal(found) or found.problem
            yield found

    def _unwrap(self, found: Read, record: Record) -> None:
        try:
            content = self._unwrapper(record)
        except Rejected:
            found.stream = self._unwrapper.stream(record.key)  # its key's later records must wait
            raise
        found.stream, found.type, found.time = content.stream, content.type, content.time
        rows = [self._conformer.conform(row, found.unknown) for row in content.rows]
        found.payload = encode({ROWS: rows} if self._is_array else rows[0])

    def _refusal(self, found: Read) -> str | None:
        is_change = self._unwrapper.settings.envelope == "debezium"
        if self._deletes and not found.stream and found.type != debezium.TRUNCATED:
            keyless = f'The record has no key, and {self._section} says tombstones = "delete".'
            return (found.problem or debezium.NO_KEY) if is_change else keyless
        if found.type == TOMBSTONE and not self._deletes:
            fix = f'Set tombstones = "delete" or "skip" in {self._section}.'
            return f"The record is a tombstone. {fix}"
        return None


def record(metadata: str, value: bytes | None) -> Record:
    """Returns the record that an event with this metadata was made from."""
    kept = _METADATA.decode(metadata or "{}")
    return Record(None if kept.key is None else bytes.fromhex(kept.key), value, dict(kept.headers))
