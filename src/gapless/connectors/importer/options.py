"""Holds what a user says about a file. Whatever is left as None is inferred from the file."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gapless.connectors.importer.times import zone_named
from gapless.core.settings import check_name
from gapless.errors import InvalidInput
from gapless.schema.types import Type


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """The options of `gapless import`, which docs/start/import.md describes."""

    log: str
    stream: str | None = None
    type: str | None = None
    time: str | None = None
    id: str | None = None

    columns: Mapping[str, Type] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)
    nulls: frozenset[str] = frozenset()
    trim: bool = False
    decimal: Literal[".", ","] | None = None

    date_order: Literal["dmy", "mdy"] | None = None
    date_format: str | None = None
    timezone: str = "UTC"
    repeated_hour: Literal["first", "second"] | None = None
    time_unit: Literal["s", "ms", "us", "ns", "spreadsheet"] | None = None

    format: Literal["csv", "tsv", "jsonl", "parquet"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quotes: bool = True
    header_line: int | None = None
    footer_rows: int | None = None

    file_id: str | None = None
    skip_changed: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        check_name("log", self.log)
        zone_named(self.timezone)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InvalidInput("--delimiter takes one character, such as ';', or the word tab.")
        if (self.header_line is not None and self.header_line < 1) or (self.footer_rows or 0) < 0:
            raise InvalidInput("--header-line counts from 1, and --footer-rows from 0.")
        if self.file_id is not None and self.id is not None:
            raise InvalidInput("--file-id numbers rows that have no id. Leave out it or --id.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InvalidInput(
                f"{self.encoding!r} is not an encoding. Give one such as utf-8 or windows-1250."
            ) from None
