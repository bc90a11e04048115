"""Primary keys, replica identities and damaged definitions, on both databases and with no Spark."""

from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pytest
import sqlalchemy

from gapless.core.database import connect
from gapless.errors import GaplessError, Rejected
from gapless.projector.staging import Staged, StagingTable
from gapless.tables.changes import Changes
from gapless.tables.models import generations
from gapless.tables.models.models import Models, Role
from gapless.tables.models.shape import Column, Shape

COLUMNS = (Column("k", "bigint"), Column("odd, (name)", "string"), Column("n", "bigint"))
SCHEMA = pa.schema({"k": pa.int64(), "odd, (name)": pa.string(), "n": pa.int64()})
KEYS = [("k",), ("odd, (name)", "k")]


def changes(*rows):
    table = pa.Table.from_pylist([dict(zip(SCHEMA.names, r, strict=True)) for r in rows], SCHEMA)
    return Changes(table, table, {"key": "state"})


class Tables:
    """On PostgreSQL, every table is published."""

    def __init__(self, url):
        self.url, self.models = url, Models(connect(url))
        self.database = self.models.database
        if self.database.dialect == "postgres":
            self.database.execute("CREATE PUBLICATION everything FOR ALL TABLES")

    def begin(self, key, *rows, role=Role.LIVE):
        first = replace(changes(*rows), replaced=None)
        return generations.begin(self.models, "t", role, "", Shape(COLUMNS, key), first)

    def apply(self, change):
        with self.models.changing("t") as live:
            generations.apply(self.models, live, change)

    def rebuild(self, key, *rows):
        shadow = self.begin(key, *rows, role=Role.SHADOW)
        with self.models.committing(live := self.models.get("t")):
            generations.take_over(self.models, shadow, live, {}, [])

    def start(self):
        with self.database.transaction():
            self.models.table(self.models.get("t")).index()

    def rows(self):
        return sorted(self.database.rows("SELECT * FROM t"), key=repr)

    def primary_key(self):
        """As an ORM sees it."""
        engine = sqlalchemy.create_engine(self.url.replace("postgresql:", "postgresql+psycopg:"))
        try:
            return tuple(sqlalchemy.inspect(engine).get_pk_constraint("t")["constrained_columns"])
        finally:
            engine.dispose()


@pytest.fixture
def tables(new_database):
    with closing((made := Tables(new_database())).database):
        yield made


@pytest.mark.parametrize("key", KEYS)
def test_the_key_is_primary_and_a_null_in_it_is_still_taken(tables, key):
    tables.begin(key, (1, "a", 1))
    tables.apply(changes((1, "a", 2)))
    assert tables.primary_key() == key
    for n in (3, 4):
        tables.apply(changes((None, "a", n)))
    assert tables.rows() == [(1, "a", 2), (None, "a", 4)]
    assert tables.primary_key() == (() if tables.database.dialect == "postgres" else key)
    tables.start()
    generations.snapshot(tables.models, "t")

    tables.rebuild(key, (2, "b", 1))
    assert tables.primary_key() == key
    tables.rebuild(key, (None, None, 1))
    assert tables.rows() == [(None, None, 1)]


@pytest.mark.parametrize("key", [("n",), (), None])
def test_a_rebuild_may_change_the_key_or_leave_none(tables, key):
    tables.begin(("k",), (1, "a", 1))
    for _ in range(2):
        tables.rebuild(key, (1, "a", 1), (1, "a", 2))
    assert (tables.primary_key(), tables.rows()) == (key or (), [(1, "a", 1), (1, "a", 2)])


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("has_repeats", [False, True])
def test_a_table_without_a_primary_key_gains_it_and_keeps_what_users_added(
    tables, key, has_repeats
):
    live, execute = tables.begin(key), tables.database.execute
    execute("DROP TABLE t")
    tables.models.table(live).create()
    execute("INSERT INTO t VALUES (1, 'a', 1)" + ", (1, 'a', 1)" * has_repeats)
    execute("ALTER TABLE t ADD note text CHECK (n < 9)")
    execute("CREATE UNIQUE INDEX mine ON t (note)")
    execute("CREATE VIEW seen AS SELECT n FROM t")
    tables.start()
    assert tables.primary_key() == (() if has_repeats else key)
    assert tables.database.rows("SELECT * FROM seen") == [(1,)] * (1 + has_repeats)
    tables.apply(changes((1, "a", 2)))
    assert tables.rows() == [(1, "a", 2, None)]
    with pytest.raises(Rejected):
        tables.apply(changes((2, "a", 9)))
    execute("DROP INDEX mine")
    tables.rebuild(("n",), (1, "a", 1), (1, "a", 2))
    assert tables.primary_key() == ("n",)


def test_rows_that_executors_have_staged_may_bring_the_first_null_key(postgres):
    with closing((tables := Tables(postgres.new_database())).database):
        tables.begin(("k",), (1, "a", 1))
        tables.database.execute("CREATE TABLE stage (LIKE t, _gapless_attempt bigint)")
        tables.database.execute("ALTER TABLE stage ALTER k DROP NOT NULL")
        tables.database.execute("INSERT INTO stage VALUES (NULL, 'b', 2, 7)")
        staged = Staged(StagingTable(tables.database, "stage", COLUMNS, [7], 1), None, None)
        with tables.models.changing("t") as live:
            staged.apply(tables.models, live)
        assert tables.rows() == [(1, "a", 1), (None, "b", 2)]


def test_a_users_own_not_null_and_primary_key_stay(postgres):
    with closing((tables := Tables(postgres.new_database())).database):
        live = tables.begin(KEYS[1])
        tables.database.execute("DROP TABLE t")
        tables.models.table(live).create()
        tables.database.execute("ALTER TABLE t ALTER k SET NOT NULL")
        tables.start()
        tables.apply(changes((1, None, 1)))
        with pytest.raises(Rejected, match="not-null"):
            tables.apply(changes((None, "a", 1)))
        tables.database.execute("ALTER TABLE t ADD PRIMARY KEY (n)")
        tables.rebuild(KEYS[1], (1, None, 1))
        assert tables.primary_key() == ("n",)


@pytest.mark.parametrize("key", KEYS)
def test_a_row_that_saved_state_does_not_know_is_not_blamed_on_an_event(tables, key):
    tables.begin(key, (1, "a", 1))
    with pytest.raises(GaplessError, match="gapless audit t --repair") as raised:
        tables.apply(Changes(changes((1, "a", 2)).rows))
    assert not isinstance(raised.value, Rejected)


@pytest.mark.parametrize(
    ("statements", "named"),
    [
        (["ALTER TABLE t DROP n", "ALTER TABLE t ADD n real"], "(?i)'n' of t has the type real"),
        (["ALTER TABLE t DROP n"], "'n' of t is gone"),
        (["ALTER TABLE t RENAME TO aside"], "table t is gone"),
        (["DROP TABLE t"], "table t is gone"),
        (["DROP TABLE {state}"], "saved state is damaged"),
    ],
)
def test_a_changed_definition_is_named_takes_no_row_and_is_rebuilt(tables, statements, named):
    live = tables.begin(("k",), (1, "a", 1))
    assert tables.models.damage(live) is None
    for statement in statements:
        tables.database.execute(statement.format(state=live.state_table))
    with pytest.raises(GaplessError, match=named):
        generations.snapshot(tables.models, "t")
    with pytest.raises(GaplessError) as raised:
        tables.apply(changes((2, "b", 2**60 + 1)))
    assert not isinstance(raised.value, Rejected)

    tables.rebuild(("k",), (2, "b", 2**60 + 1))
    assert tables.models.damage(tables.models.get("t")) is tables.models.damage(live) is None
    assert (tables.primary_key(), tables.rows()) == (("k",), [(2, "b", 2**60 + 1)])


def test_every_type_and_a_long_name_are_found_as_they_were_declared(tables):
    kinds = "string boolean tinyint smallint int bigint float double decimal(9,2) decimal(38,0)"
    kinds += " date timestamp timestamp_ntz binary array<int> map<int,int> struct<a:int>"
    columns = tuple(Column(f"{n} {'é' * 40}", kind) for n, kind in enumerate(kinds.split()))
    rows = pa.table({column.name: pa.array([], pa.string()) for column in columns})
    shape = Shape(columns, (columns[8].name,))
    live = generations.begin(tables.models, "t", Role.LIVE, "", shape, Changes(rows))
    assert tables.models.damage(live) is None
