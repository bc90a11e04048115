"""Files become events: their rows are surveyed, then all checked, and only then stored."""

from gapless.connectors.importer.job import ImportReport, import_file
from gapless.connectors.importer.options import ImportOptions

__all__ = ["ImportOptions", "ImportReport", "import_file"]
