"""How a read model's table differs between databases: column types, DDL, keys and bulk writes."""

from gapless.tables.models.dialects.base import Dialect
from gapless.tables.models.dialects.postgres import PostgresDialect
from gapless.tables.models.dialects.sqlite import SqliteDialect

DIALECTS: dict[str, type[Dialect]] = {"postgres": PostgresDialect, "sqlite": SqliteDialect}
