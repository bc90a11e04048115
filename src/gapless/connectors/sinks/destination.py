"""What a sink needs from the place that keeps its rows. Importing it imports no Spark."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from gapless.core.settings.sinks import SinkSettings
from gapless.errors import not_installed

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class DestinationState:
    """A destination as one moment saw it."""

    revision: tuple[str, ...]
    progress: str | None = None
    """None for a table that is new, or was emptied by being made again."""
    has_strange_rows: bool = False
    """Whether it has rows and no progress that accounts for them."""


class Destination(Protocol):
    def load(self) -> DestinationState: ...

    def commit(
        self, before: DestinationState, rows: DataFrame, key: str | None, progress: str
    ) -> DestinationState:
        """Add the rows whose key the table lacks, and save the progress: both or neither.

        No two rows have one key, unless it is null. It raises `Superseded` if the destination is
        no longer as it was `before`. After any other error, only `load` can tell what happened.
        """

    def close(self) -> None: ...


def open_destination(root: Path, settings: SinkSettings) -> Destination:
    if names := settings.bigquery_table:
        _require("google.cloud.bigquery", "A BigQuery sink", "bigquery")
        from gapless.connectors.sinks.bigquery.table import BigQueryTable

        return BigQueryTable(names, settings.emulator)
    _require("deltalake", "A Delta sink", "delta")
    from gapless.connectors.sinks.delta import DeltaFolder

    if settings.url.startswith("delta+"):
        return DeltaFolder(settings.url.removeprefix("delta+"))
    return DeltaFolder(str(root / settings.url.removeprefix("delta:///")))


def _require(module: str, feature: str, extra: str) -> None:
    try:
        if find_spec(module):
            return
    except ImportError:
        pass
    raise not_installed(feature, extra)
