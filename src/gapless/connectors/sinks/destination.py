"""Opens the destination that a sink's URL names. Importing it imports no Spark.

To add a sink, implement `base.Destination`, accept its URL in `SinkSettings`, and open it here.
"""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from gapless.connectors.sinks.base import Destination
from gapless.core.settings.sinks import SinkSettings
from gapless.errors import not_installed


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
    with suppress(ImportError):
        if find_spec(module):
            return
    raise not_installed(feature, extra)
