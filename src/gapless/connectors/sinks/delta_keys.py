"""A local copy of a Delta table's `dedupe_by` column, so that a commit reads no data file."""

import os
from collections.abc import Iterator
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from gapless.connectors.sinks.base import grouped

_KEYS_PER_PASS = 1_000_000


class KeyCopy:
    """The keys of one version of the table, in a temporary file that has no name.

    It reads the whole column: files' statistics round decimals and times, so pruning by them could
    let a duplicate through.
    """

    def __init__(self, table: DeltaTable, key: pa.Field) -> None:
        self.key, self.version = key, table.version()
        self._file = TemporaryFile()  # noqa: SIM115
        if key.name in (field.name for field in table.schema().fields):
            try:
                for batch in pa.RecordBatchReader.from_stream(table.scan(columns=[key.name])):
                    self._write(batch[0])
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._file.close()

    def add(self, keys: pa.ChunkedArray) -> None:
        """Follow a commit that has added these keys, and changed nothing else."""
        self._write(keys)
        self.version += 1

    def among(self, keys: pa.ChunkedArray) -> pa.Table:
        """Return those of these keys that the table has."""
        wanted, found = keys.drop_null().combine_chunks(), []
        for column in map(pa.chunked_array, grouped(self._read(), len, _KEYS_PER_PASS)):
            found += column.filter(pc.is_in(column, wanted)).chunks
        return pa.table({self.key.name: pa.chunked_array(found, wanted.type)})

    def _write(self, keys: pa.Array | pa.ChunkedArray) -> None:
        rows = pa.table([keys.cast(self.key.type).drop_null()], ["key"])
        self._file.seek(0, os.SEEK_END)
        with pa.ipc.new_stream(self._file, rows.schema) as writer:
            writer.write_table(rows)

    def _read(self) -> Iterator[pa.Array]:
        end = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        while self._file.tell() < end:
            yield from (batch[0] for batch in pa.ipc.open_stream(self._file))
