"""100 changed rows reach TPC-H's Q3, against computing it again. A million events mean scale 1."""

import io
import statistics
from collections.abc import Iterator
from functools import partial
from itertools import count
from uuid import uuid4

import psycopg
import pyarrow.csv

from benchmarks.changes import running, until_current
from benchmarks.stage import Result, Stage, query, run, timed
from gapless.core.events import Append, NewEvent
from gapless.tables.context import ProjectContext
from tests.tpch import Tpch, assert_same_answer

_TABLES = ("customer", "orders", "lineitem")
_CHUNK = 10_000


def join_change(stage: Stage) -> Result:
    tpch, turns = Tpch(stage.events / 1e6), count()
    logs = {table: (uuid4().hex, tpch.columns[table]) for table in _TABLES}
    text = tpch.queries[3]
    for table in _TABLES:  # so that it reads each row as it is now
        text = text.replace(f"    {table}", f"    latest.{table}")
    with stage.project_of(
        stage.postgres.new_database(), logs, {"q3": text, "again": text}
    ) as first:
        for table in _TABLES:
            for rows in _inserts(tpch, table):
                first.store.append(table, rows)
    with (first.root / "gapless.toml").open("a") as file:
        file.write('\n[projections.again]\nrecompute_every = "1s"\n')

    def change(project: ProjectContext) -> None:
        shipped = "SELECT id FROM lineitem WHERE l_shipdate > '1995-03-15' ORDER BY l_shipdate, id"
        rows = tpch.update("lineitem", f"id IN ({shipped} LIMIT 100 OFFSET {next(turns) * 100})")
        appended.append(timed(lambda: project.store.append("lineitem", rows)))

    appended: list[float] = []
    with ProjectContext(first.root) as project:
        run(project, "relay", "q3")
        ours, theirs = [], []
        with running(project, "relay", "q3"):
            for _ in range(20 + 10 * stage.runs):
                change(project)
                ours.append(timed(partial(until_current, project, "q3")) + appended[-1])
        assert_same_answer(
            query(project.models_url, "SELECT * FROM q3"), tpch.rows(tpch.queries[3])
        )
        for _ in range(1 + stage.runs):
            change(project)
            theirs.append(timed(lambda: run(project, "again")) + appended[-1])
        found = query(project.models_url, "SELECT * FROM again")
        assert_same_answer(found, tpch.rows(tpch.queries[3]))
    refresh = f"REFRESH MATERIALIZED VIEW takes {_refresh(stage, tpch):.3f} s"
    return Result(statistics.median(ours[20:]), statistics.median(theirs[1:]), refresh)


def _inserts(tpch: Tpch, table: str) -> Iterator[list[Append]]:
    """As `Tpch.insert` of all rows, which would take several times as long."""
    tpch.database.execute(f"INSERT INTO {table} FROM all_{table}")
    columns = tpch.columns[table].items()
    pairs = (f"'{name}', {name}{'::text' * (kind != 'bigint')}" for name, kind in columns)
    select = f"SELECT id::text, encode(json_object({', '.join(pairs)})::text) FROM {table}"
    found = tpch.database.execute(select)
    while rows := found.fetchmany(_CHUNK):
        yield [Append(id, [NewEvent(id, "written", payload)]) for id, payload in rows]


def _refresh(stage: Stage, tpch: Tpch) -> float:
    url = stage.postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        for table in _TABLES:
            columns = ", ".join(map(" ".join, tpch.columns[table].items()))
            connection.execute(f"CREATE TABLE {table} ({columns.replace(' string', ' text')})")
            rows = tpch.database.execute(f"SELECT * EXCLUDE (id) FROM {table}").to_arrow_table()
            pyarrow.csv.write_csv(rows, text := io.BytesIO())
            with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(text.getbuffer())
        connection.execute("VACUUM ANALYZE")
        connection.execute(f"CREATE MATERIALIZED VIEW q3 AS {tpch.queries[3]}")
        refresh = partial(connection.execute, "REFRESH MATERIALIZED VIEW q3")
        seconds = statistics.median(timed(refresh) for _ in range(stage.runs))
    assert_same_answer(query(url, "SELECT * FROM q3"), tpch.rows(tpch.queries[3]))
    return seconds
