"""Loads a batch into a staging table, then commits it with the cursors in one transaction.

A table takes 1,500 load jobs a day, so each batch has a staging table of its own. Two MERGEs that
only insert do not conflict, and could both add one key. Two transactions that update one table do,
so each also updates the one row of the sink's cursor table.
"""

import base64
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from google.api_core.exceptions import NotFound
from google.cloud import bigquery
from google.cloud.bigquery import SchemaField
from pyspark.sql import DataFrame

from gapless.connectors.sinks.base import DestinationState, Positions, conditions
from gapless.connectors.sinks.bigquery import client, columns
from gapless.connectors.sinks.bigquery.client import CALL, JOB_SECONDS, STALE, translating
from gapless.connectors.sinks.bigquery.columns import BigQueryColumn
from gapless.errors import GaplessError, InvalidInput, Superseded
from gapless.tables.changes import storable

_PARTITION = columns.name("_partition")
_STAGING_LIFE = timedelta(hours=6)
_CLUSTERED = ("STRING", "INT64", "NUMERIC", "BIGNUMERIC", "DATE", "TIMESTAMP")


class BigQueryTable:
    """A BigQuery destination. Its revision is the cursor row's, with the table's creation time."""

    def __init__(self, names: Sequence[str], emulator: str | None) -> None:
        self._project, dataset, table = names
        self._emulator = emulator
        self._dataset = f"{self._project}.{dataset}"
        self._table = f"{self._dataset}.{table}"
        self._cursors = f"{self._dataset}._gapless_cursors_{table}"

    def __str__(self) -> str:
        return f"The BigQuery table {self._table}"

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()  # type: ignore[no-untyped-call]

    def load(self) -> DestinationState:
        with translating():
            revision, made, packed = self._cursor_row()
            table = self._find(self._table)
        now, has_rows = _made(table), bool(table and table.num_rows)
        if packed and (now == made or has_rows):  # a copy, such as a partitioned one, goes on
            progress = zlib.decompress(base64.b64decode(packed)).decode()
            return DestinationState((revision, now), progress)
        return DestinationState((revision, now), has_untracked_rows=has_rows)

    def commit(
        self, before: DestinationState, rows: DataFrame, key: str | None, progress: str
    ) -> DestinationState:
        rows = storable(rows)
        wanted, new = columns.columns(rows.dtypes), rows.toArrow()
        by = next((column for column in wanted if column.source == key), None)
        with translating():
            after = DestinationState((uuid4().hex, self._prepare(before, wanted, by)), progress)
            if not new.num_rows:
                self._transact(before, after, "")
                return after
            with self._staged(new, wanted) as staging:
                self._transact(before, after, _adding(self._table, staging, wanted, by))
        return after

    def erase(self, before: DestinationState, events: Positions) -> DestinationState:
        return self.delete(before, events)

    def delete(self, before: DestinationState, events: Positions) -> DestinationState:
        with translating():
            for condition in conditions(events, _PARTITION):
                after = DestinationState((uuid4().hex, before.revision[1]), before.progress)
                self._transact(before, after, f"DELETE FROM `{self._table}` WHERE {condition};")
                before = after
        return before

    def read(self, events: Positions, wanted: Iterable[str]) -> Iterator[dict[str, Any]]:
        names = {each: columns.name(each) for each in wanted}
        with translating():
            for condition in conditions(events, _PARTITION) if self._find(self._table) else ():
                for row in self._query(f"SELECT * FROM `{self._table}` WHERE {condition}"):
                    yield {each: _nested(row.get(name)) for each, name in names.items()}

    def scan(self, like: DataFrame) -> Iterator[pa.RecordBatch]:
        wanted = columns.columns(storable(like).dtypes)
        with translating():
            if table := self._find(self._table):
                absent = columns.missing(wanted, _types(table), self._table)
                present = [column for column in wanted if column not in absent]
                names = ", ".join(f"`{column.name}`" for column in present) or "1"
                result = self._result(f"SELECT {names} FROM `{self._table}`")
                for batch in result.to_arrow_iterable():
                    yield batch.rename_columns([c.source for c in present] or [""])

    @cached_property
    def _client(self) -> bigquery.Client:
        return client.connect(self._project, self._emulator)

    @cached_property
    def _location(self) -> str:
        return str(self._client.get_dataset(self._dataset, **CALL).location)

    def _query(self, sql: str) -> list[Any]:
        return list(self._result(sql))

    def _result(self, sql: str) -> Any:
        """A failed job is not started again here: the batch is, from the saved cursors.

        The client names the job, since only then does it find it again after a lost answer.
        """
        job = self._client.query(
            sql, job_id_prefix="gapless_", location=self._location, job_retry=None, **CALL
        )
        return job.result(retry=CALL["retry"], timeout=JOB_SECONDS, job_retry=None)

    def _find(self, name: str) -> bigquery.Table | None:
        try:
            return self._client.get_table(name, **CALL)
        except NotFound:
            return None

    def _cursor_row(self) -> tuple[str, str, str]:
        if not self._find(self._cursors):  # made with its row, since two INSERTs would not conflict
            self._query(
                f"CREATE TABLE IF NOT EXISTS `{self._cursors}` AS "
                f"SELECT '{uuid4().hex}' AS revision, '' AS table_made, '' AS progress"
            )
        found = self._query(f"SELECT revision, table_made, progress FROM `{self._cursors}`")
        if len(found) != 1 or not str(found[0][0]).isalnum():
            raise InvalidInput(
                f"{self._cursors} is not as Gapless left it. Restore it, or drop it."
            )
        return tuple(found[0])

    def _prepare(
        self, before: DestinationState, wanted: list[BigQueryColumn], key: BigQueryColumn | None
    ) -> str:
        """Create or extend the table so that it has these columns. Return its creation time."""
        table = self._find(self._table)
        if _made(table) != before.revision[1]:
            raise Superseded(f"{self} has been made or dropped meanwhile.")
        if table is None:
            table = bigquery.Table(self._table, [SchemaField(c.name, c.type) for c in wanted])
            if key and key.type in _CLUSTERED and key.name.isidentifier() and key.name.isascii():
                table.clustering_fields = [key.name]
            table = self._client.create_table(table, exists_ok=True, **CALL)
        if new := columns.missing(wanted, _types(table), self._table):
            added = (f"ADD COLUMN IF NOT EXISTS `{each.name}` {each.type}" for each in new)
            self._query(f"ALTER TABLE `{self._table}` {', '.join(added)}")
        return _made(table)

    @contextmanager
    def _staged(self, rows: pa.Table, wanted: list[BigQueryColumn]) -> Iterator[str]:
        """Its columns are numbered, since a Parquet load allows fewer names than a table does."""
        name = f"_gapless_staging_{uuid4().hex}"
        schema = [SchemaField(f"c{number}", column.type) for number, column in enumerate(wanted)]
        staging = bigquery.Table(f"{self._dataset}.{name}", schema)
        staging.expires = datetime.now(UTC) + _STAGING_LIFE  # for one that a crash leaves behind
        file = io.BytesIO()
        pq.write_table(rows.rename_columns([field.name for field in schema]), file)
        config = bigquery.LoadJobConfig(source_format="PARQUET", schema=schema)
        config.decimal_target_types = ["NUMERIC", "BIGNUMERIC"]
        self._client.create_table(staging, exists_ok=True, **CALL)
        try:
            self._client.load_table_from_file(  # BigQuery runs a job id once, however often sent
                *(file, staging),
                rewind=True,
                job_id=name.lstrip("_"),
                location=self._location,
                job_config=config,
                timeout=CALL["timeout"],
            ).result(retry=CALL["retry"], timeout=JOB_SECONDS)
            yield f"{self._dataset}.{name}"
        finally:
            with suppress(GaplessError), translating():
                self._client.delete_table(staging, not_found_ok=True, **CALL)

    def _transact(self, before: DestinationState, after: DestinationState, adding: str) -> None:
        is_unmoved = f"revision = '{before.revision[0]}'"
        revision, made = after.revision
        packed = base64.b64encode(zlib.compress(str(after.progress).encode())).decode()
        self._query(f"""
            BEGIN TRANSACTION;
            SELECT IF(COUNT(*) = 1, '', ERROR('{STALE}'))
            FROM `{self._cursors}` WHERE {is_unmoved};
            UPDATE `{self._cursors}`
            SET revision = '{revision}', table_made = '{made}', progress = '{packed}'
            WHERE {is_unmoved};
            {adding}
            COMMIT TRANSACTION;
        """)


def _adding(
    table: str, staging: str, wanted: list[BigQueryColumn], key: BigQueryColumn | None
) -> str:
    names = ", ".join(f"`{column.name}`" for column in wanted)
    values = ", ".join(f"_gapless_new.c{number}" for number in range(len(wanted)))
    source = f"`{staging}` AS _gapless_new"
    if key is None:
        return f"INSERT INTO `{table}` ({names}) SELECT {values} FROM {source};"
    return (
        f"MERGE `{table}` AS _gapless_kept USING {source} "
        f"ON _gapless_kept.`{key.name}` = _gapless_new.c{wanted.index(key)} "
        f"WHEN NOT MATCHED THEN INSERT ({names}) VALUES ({values});"
    )


def _types(table: bigquery.Table) -> dict[str, str]:
    return {field.name: field.field_type for field in table.schema}


def _made(table: bigquery.Table | None) -> str:
    return table.created.isoformat() if table and table.created else ""


def _nested(value: Any) -> Any:
    """A record or a list is stored as JSON text."""
    with suppress(ValueError):
        if isinstance(value, str) and value.startswith(("{", "[")):
            return json.loads(value)
    return value
