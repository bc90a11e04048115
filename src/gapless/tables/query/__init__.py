"""Reads the read models with SQL, alike on SQLite and PostgreSQL. It needs no Spark."""

from gapless.tables.query.reading import Result, read

__all__ = ["Result", "read"]
