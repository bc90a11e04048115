"""The names of staging tables. Each has the time of its creation, so that old ones can be found."""

import time
from uuid import uuid4

from gapless.core.database import Database

_PREFIX = "_gapless_stage_"


def new() -> str:
    return f"{_PREFIX}{int(time.time())}_{uuid4().hex[:16]}"


def made_until(database: Database, seconds_since_1970: float) -> list[str]:
    if database.dialect != "postgres":
        return []
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    found = database.rows(f"{tables} AND tablename ~ $1 ORDER BY 1", f"^{_PREFIX}[0-9]+_")
    times = {name: int(name.removeprefix(_PREFIX).partition("_")[0]) for (name,) in found}
    return [name for name, at in times.items() if at <= seconds_since_1970]
