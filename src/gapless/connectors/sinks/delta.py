"""A Delta Lake table as a sink. The cursors are saved in the commit that adds the files."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import FileSelector
from pyspark.sql import DataFrame

from gapless.connectors.sinks.base import DestinationState, Positions, conditions
from gapless.connectors.sinks.delta_errors import CONFLICT, translate
from gapless.connectors.sinks.delta_keys import KeyCopy
from gapless.errors import InvalidInput, Superseded, Unavailable
from gapless.tables.spark import frames

_REVISION, _PROGRESS, _VERSION = "gaplessRevision", "gaplessProgress", "gaplessVersion"
_PROPERTIES = {"delta.checkpointInterval": "10"}
"""Opening a table reads each commit since its last checkpoint. The library's default is 100."""
_LOG_FILE = re.compile(r"_delta_log/\d{20}\.")


class DeltaFolder:
    def __init__(self, location: str) -> None:
        self._location = location
        self._keys: tuple[DestinationState, KeyCopy] | None = None

    def __str__(self) -> str:
        return f"The Delta table at {self._location}"

    def close(self) -> None:
        if self._keys:
            self._keys[1].close()
        self._keys = None

    def load(self) -> DestinationState:
        with self._translating():
            return _saved(self._open())

    def commit(
        self, before: DestinationState, rows: DataFrame, key: str | None, progress: str
    ) -> DestinationState:
        """Only one writer can create the Delta log's next version, and this tries no later one."""
        new = rows.toArrow()
        with self._translating():
            if table := self._unchanged(before):
                self._check(new.schema, pa.schema(table.schema().to_arrow()))
            copy = self._copy(table, before, new.field(key)) if table and key else None
            known = copy.among(new[key]) if copy and new.num_rows else None
        if known:
            new = frames.matching(rows, known, "anti").toArrow()
        after = DestinationState((uuid4().hex,), progress)
        with self._translating():
            self._write(table, new, {_REVISION: after.revision[0], _PROGRESS: progress})
            if copy:
                copy.add(new[key])
                self._keys = after, copy
        return after

    def delete(self, before: DestinationState, events: Positions) -> DestinationState:
        with self._translating():
            self._delete(before, events)
        return before

    def erase(self, before: DestinationState, events: Positions) -> DestinationState:
        """Old data files keep the rows, and the statistics in old commits keep some values."""
        after = DestinationState((uuid4().hex,), before.progress)
        with self._translating():
            table = self._delete(before, events)
            # Listed before the commit, which fences every writer whose files could be among them.
            unused = table.vacuum(0, dry_run=True, enforce_retention_duration=False, full=True)
            notes = {_REVISION: after.revision[0], _PROGRESS: str(before.progress)}
            self._write(table, pa.schema(table.schema().to_arrow()).empty_table(), notes)
            table.create_checkpoint()
            files, kept = DeltaStorageHandler(table.table_uri), f"_delta_log/{table.version():020}"
            log = (each.path for each in files.get_file_info_selector(FileSelector("_delta_log")))
            for path in (*unused, *sorted(p for p in log if _LOG_FILE.match(p) and p < kept)):
                with suppress(FileNotFoundError):  # the log still names what was deleted before
                    files.delete_file(path)
        return after

    def read(self, events: Positions, wanted: Iterable[str]) -> Iterator[dict[str, Any]]:
        with self._translating():
            if table := self._open():
                present = {field.name for field in table.schema().fields}
                chosen = ["_position", *present.intersection(wanted)]
                for condition in conditions(events):
                    yield from pa.table(table.scan(chosen, predicate=condition)).to_pylist()

    def scan(self, like: DataFrame) -> Iterator[pa.RecordBatch]:
        wanted = like.limit(0).toArrow().schema
        with self._translating():
            if table := self._open():
                self._check(wanted, kept := pa.schema(table.schema().to_arrow()))
                chosen = [name for name in wanted.names if name in kept.names]
                yield from _scan(table, chosen or None)

    def _unchanged(self, before: DestinationState) -> DeltaTable | None:
        if _saved(table := self._open()).revision != before.revision:
            raise Superseded(f"{self} has been changed meanwhile.")
        return table

    def _copy(self, table: DeltaTable, state: DestinationState, key: pa.Field) -> KeyCopy:
        """The table's keys. They are read again only after another writer's commit."""
        saved, copy = self._keys or (None, None)
        if not (copy and (saved, copy.version, copy.key) == (state, table.version(), key)):
            self.close()
            self._keys = state, (copy := KeyCopy(table, key))
        return copy

    def _delete(self, before: DestinationState, events: Positions) -> DeltaTable:
        self.close()  # the copy of the keys may have erased values
        if not (table := self._unchanged(before)):
            raise Superseded(f"{self} has been dropped meanwhile.")
        try:
            for condition in conditions(events):
                table.delete(condition, commit_properties=CommitProperties(max_commit_retries=0))
        except CommitFailedError as error:
            raise Superseded(f"{self} has been changed meanwhile.") from error
        return table

    def _open(self) -> DeltaTable | None:
        try:
            return DeltaTable(self._location)
        except TableNotFoundError:
            return None

    def _write(self, table: DeltaTable | None, rows: pa.Table, notes: dict[str, str]) -> None:
        rows = rows.cast(pa.schema([field.with_nullable(True) for field in rows.schema]))
        version = table.version() + 1 if table else 0
        once = CommitProperties(notes | {_VERSION: str(version)}, max_commit_retries=0)
        try:
            if table:
                write_deltalake(
                    table, rows, mode="append", schema_mode="merge", commit_properties=once
                )
            else:
                write_deltalake(
                    self._location,
                    rows,
                    mode="error",
                    configuration=_PROPERTIES,
                    commit_properties=once,
                )
        except DeltaError as error:
            now = self._open()
            has_moved = now is not None and (table is None or now.version() > table.version())
            if has_moved and (isinstance(error, CommitFailedError) or table is None):
                raise Superseded(f"{self} has been changed meanwhile.") from error
            if isinstance(error, CommitFailedError):  # the library hides the answer
                raise Unavailable(f"{self}: its commit met a conflict (409). {CONFLICT}") from error
            raise

    def _check(self, given: pa.Schema, kept: pa.Schema) -> None:
        """Refuse another column type, since the library would cast values and could round them."""
        if clash := _clash(given, kept):
            raise InvalidInput(
                f"{self} has the column {clash[1].name!r} as {clash[1].type}, and the log has "
                f"{clash[0].name!r} as {clash[0].type}. Name a new folder, which is then filled."
            )

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, DeltaError, pa.ArrowException) as error:
            raise translate(self, error) from error


def _scan(table: DeltaTable, columns: list[str] | None = None) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_stream(table.scan(columns))


def _saved(table: DeltaTable | None) -> DestinationState:
    if table and (commit := last_commit(table.history())):
        return DestinationState((commit[_REVISION],), commit[_PROGRESS])
    # `count` would miss the rows of files without statistics.
    has_rows = bool(table and any(each.num_rows for each in _scan(table)))
    return DestinationState((), has_untracked_rows=has_rows)


def last_commit(history: Iterable[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """Return our newest commit that still counts. A RESTORE rolls the progress back too.

    The library numbers the history by counting, and so miscounts behind a commit that has no
    `commitInfo`. Ours say their own versions, and a RESTORE says the one before it.
    """
    newest = math.inf
    for commit in history:
        before = commit.get("readVersion", commit["version"] - 1)
        if int(commit.get(_VERSION, before + 1)) > newest:
            continue
        if _PROGRESS in commit:
            return commit
        if commit.get("operation") == "RESTORE":
            version = str(commit.get("operationParameters", {}).get("version"))
            newest = int(version) if version.isdigit() else -1
    return None


def _clash(given: Iterable[pa.Field], kept: Iterable[pa.Field]) -> tuple[pa.Field, pa.Field] | None:
    by_name = {field.name.lower(): field for field in kept}
    for field in given:
        other = by_name.get(field.name.lower(), field)
        if other.name != field.name or not _fits(field.type, other.type):
            return field, other
    return None


def _fits(given: pa.DataType, kept: pa.DataType) -> bool:
    if pa.types.is_list(given) and pa.types.is_list(kept):
        return _fits(given.value_type, kept.value_type)
    if pa.types.is_struct(given) and pa.types.is_struct(kept):
        return not _clash(given, kept)
    return bool(given == kept)
