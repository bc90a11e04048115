"""Files become events: their rows are surveyed, then all checked, and only then stored."""

from gapless.connectors.importer.job import Report, import_file
from gapless.connectors.importer.options import Options

__all__ = ["Options", "Report", "import_file"]
