"""Imports files as events: their rows are profiled, then all validated, and only then stored."""

from gapless.connectors.importer.job import ImportReport, import_file
from gapless.connectors.importer.options import ImportOptions

__all__ = ["ImportOptions", "ImportReport", "import_file"]
