"""Reads Cassandra in chunks. Spark's driver finds their bounds, and executors read between them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import MAX_PREC, Context, Decimal
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gapless.connectors.sources.cassandra import slices
from gapless.connectors.sources.cassandra.slices import Level
from gapless.connectors.sources.cassandra.types import carrier, to_milliseconds
from gapless.connectors.sources.table import SourceChunk, SourceTable, TableLayout
from gapless.core.database import identifier
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput, did_you_mean
from gapless.store.cassandra.address import CassandraAddress
from gapless.store.cassandra.session import CassandraSession, Row

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_PAGE_ROWS = 5000
_PROTOCOL = 4
"""A bound's values are saved in this version's encoding, in hex, with commas between."""


@dataclass(frozen=True)
class Scan:
    """Reads a table in its own order. Executors get a copy."""

    table: str
    levels: tuple[Level, ...]
    page_rows: int

    def types(self, session: CassandraSession, selected: Iterable[str]) -> list[Any]:
        return session.types(f"SELECT {', '.join(selected)} FROM {self.table}")

    def pages(
        self, session: CassandraSession, selected: Sequence[str], chunk: SourceChunk
    ) -> Iterator[list[Row]]:
        types = self.types(session, (level.cql for level in self.levels))
        after, until = (bound.split(",") if bound else [] for bound in (chunk.after, chunk.until))
        for conditions in slices.between(self.levels, after, until):
            where = " AND ".join(f"{self.levels[n].cql} {sign} ?" for n, sign, _ in conditions)
            # Nothing is filtered: CQL asks for these words as the partition goes by its token.
            where = where and f"WHERE {where} ALLOW FILTERING"
            values = (_decode(types[n], text) for n, _, text in conditions)
            cql = f"SELECT {', '.join(selected)} FROM {self.table} {where}"
            yield from session.pages(cql, *values, size=self.page_rows)


class CassandraTable(SourceTable):
    def __init__(self, address: CassandraAddress, settings: SourceSettings) -> None:
        keyspace, _, name = settings.table.rpartition(".")
        self._address = replace(address, keyspace=keyspace or address.keyspace)
        self._chunk_rows = settings.chunk_rows
        self._session = CassandraSession(self._address, foreign=True)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._describe(self._find(name), settings)
            on_failure.pop_all()

    def close(self) -> None:
        self._session.close()

    def chunks(self, after: str | None) -> Iterator[SourceChunk]:
        """Splits by counting keys, since Cassandra's estimates miss new data and wide rows."""
        selected = [level.cql for level in self._scan.levels]
        types, passed = self._scan.types(self._session, selected), 0
        for page in self._scan.pages(self._session, selected, SourceChunk(after, None)):
            for row in page[(-passed - 1) % self._chunk_rows :: self._chunk_rows]:
                values = takewhile(lambda pair: pair[1] is not None, zip(types, row, strict=True))
                until = ",".join(_encode(*pair) for pair in values)
                yield SourceChunk(after, until)
                after = until
            passed += len(page)
        yield SourceChunk(after, None)

    def read(self, spark: "SparkSession", chunk: SourceChunk) -> "DataFrame":
        from pyspark.sql.pandas.types import from_arrow_schema

        read = partial(_read, self._address, self._scan, self._arrow, chunk)
        return spark.range(1, numPartitions=1).mapInArrow(read, from_arrow_schema(self._arrow))

    def _find(self, name: str) -> str:
        """Finds a table or a materialized view. CQL keeps an unquoted name in lower case."""
        rows = self._session.rows(
            "SELECT table_name FROM system_schema.columns WHERE keyspace_name = ?",
            self._address.keyspace,
        )
        names = sorted({table for (table,) in rows})
        if name not in names and name.lower() not in names:
            known = did_you_mean(name, names)
            raise InvalidInput(f"{self._address} has no table {name!r}. {known}")
        return name if name in names else name.lower()

    def _describe(self, table: str, settings: SourceSettings) -> None:
        rows = self._session.rows(
            "SELECT kind, position, column_name, clustering_order FROM system_schema.columns "
            "WHERE keyspace_name = ? AND table_name = ?",
            *(self._address.keyspace, table),
        )
        partition = [name for kind, _, name, _ in sorted(rows) if kind == "partition_key"]
        clustering = {name: order for kind, _, name, order in sorted(rows) if kind == "clustering"}
        token = Level(f"token({', '.join(map(identifier, partition))})")
        levels = (Level(identifier(name), order == "desc") for name, order in clustering.items())
        qualified = f"{identifier(self._address.keyspace)}.{identifier(table)}"
        self._scan = Scan(qualified, (token, *levels), min(_PAGE_ROWS, settings.page_rows))

        key = (*partition, *clustering)
        names = list(dict.fromkeys((*key, *(name for _, _, name, _ in rows))))
        types = self._scan.types(self._session, map(identifier, names))
        carriers = dict(zip(names, map(carrier, types), strict=True))
        columns = {name: each.declared for name, each in carriers.items()}
        self.layout = TableLayout(columns, key).chosen(settings)
        self._arrow = pa.schema({name: carriers[name].arrow for name in self.layout.columns})


def _read(
    address: CassandraAddress,
    scan: Scan,
    schema: pa.Schema,
    chunk: SourceChunk,
    inputs: Iterable[object],
) -> Iterator[pa.RecordBatch]:
    """Reads a chunk. It skips the row of nulls that CQL shows for a static-only partition."""
    list(inputs)  # Spark uses a Python worker again only if it has read all its input
    selected = list(map(identifier, schema.names))
    with closing(CassandraSession(address, foreign=True)) as session:
        carriers = list(map(carrier, scan.types(session, selected)))
        for page in scan.pages(session, [*selected, scan.levels[-1].cql], chunk):
            if rows := [row for row in page if row[-1] is not None]:
                columns = zip(carriers, zip(*rows, strict=True), strict=False)
                yield pa.record_batch([each.column(values) for each, values in columns], schema)


def _encode(of: Any, value: Any) -> str:
    """Encodes a bound's value. Values that Cassandra takes as equal get the same text."""
    if isinstance(value, Decimal):
        value = value.normalize(Context(prec=MAX_PREC))
    value = to_milliseconds(value) if isinstance(value, datetime) else value
    return str(of.serialize(value, _PROTOCOL).hex())


def _decode(of: Any, text: str) -> Any:
    value = of.deserialize(bytes.fromhex(text), _PROTOCOL)
    return to_milliseconds(value) if isinstance(value, datetime) else value
