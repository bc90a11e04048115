"""Reads a Cassandra table as a source, through Spark, in token ranges."""

from gapless.connectors.sources.table import SourceTable
from gapless.core.settings.sources import SourceSettings
from gapless.store.cassandra import address  # says what to install, if the driver is missing


def open_table(settings: SourceSettings) -> SourceTable:
    from gapless.connectors.sources.cassandra.table import CassandraTable

    return CassandraTable(address.parse(settings.url), settings)
