"""Decodes a batch of a foreign topic's records, which all become JSON first."""

import pyarrow as pa
import pyarrow.compute as pc

from gapless.errors import Rejected
from gapless.schema.arrow.json_batch import JsonBatch
from gapless.schema.records.transcoder import FRAME_BYTES, TOMBSTONE, Transcoder
from gapless.schema.types import Columns


class ForeignBatch:
    """Without a transcoder, values are JSON. `deletes` tells whether a tombstone is welcome."""

    def __init__(
        self, topic: str, columns: Columns, transcoder: Transcoder | None, deletes: bool
    ) -> None:
        self._section, self._json = f"[topics.{topic}]", JsonBatch(columns)
        self._transcoder, self._deletes = transcoder, deletes

    def __call__(self, events: pa.RecordBatch) -> pa.StructArray:
        is_tombstone = pc.equal(events["type"], TOMBSTONE)
        texts, faults = self._as_json(events["payload"], is_tombstone)
        decoded = self._json(pc.if_else(is_tombstone, b"{}", texts))
        *values, problems = decoded.flatten()
        problems = pc.coalesce(faults, problems)
        if self._deletes:
            keyless = f'The record has no key, and {self._section} says tombstones = "delete".'
            problems = pc.if_else(pc.equal(events["stream"], ""), keyless, problems)
        else:
            fix = f'Set tombstones = "delete" or "skip" in {self._section}.'
            problems = pc.if_else(is_tombstone, f"The record is a tombstone. {fix}", problems)
        return pa.StructArray.from_arrays([*values, problems], fields=list(decoded.type))

    def _as_json(self, values: pa.Array, is_tombstone: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Returns the values as JSON, and a fault for each that has none."""
        if not (transcoder := self._transcoder):
            is_long = pc.greater_equal(pc.binary_length(values), FRAME_BYTES)
            is_framed = pc.and_(is_long, pc.starts_with(values, "\0"))
            bodies = pc.binary_replace_slice(values, 0, FRAME_BYTES, b"")
            return pc.if_else(is_framed, bodies, values), pa.nulls(len(values), pa.string())

        def read(value: bytes, is_empty: bool) -> tuple[bytes, str | None]:
            try:
                return b"{}" if is_empty else transcoder.json(value), None
            except Rejected as error:
                return b"{}", str(error)

        found = list(map(read, values.to_pylist(), is_tombstone.to_pylist()))
        texts = pa.array([text for text, _ in found], pa.binary())
        return texts, pa.array([fault for _, fault in found], pa.string())
