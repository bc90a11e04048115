"""TPC-H's tables and queries from DuckDB's package, as a changing database with its own answers."""

import json
import math
from decimal import Decimal
from importlib.resources import files
from uuid import uuid4

import duckdb

from gapless.core.events import Append, NewEvent

TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")
_TYPES = {"VARCHAR": "string", "INTEGER": "bigint"}
_UPDATES = {
    "nation": "n_regionkey = (n_regionkey + 1) % 5",
    "supplier": "s_acctbal = s_acctbal + 7, s_nationkey = IF(id % 2 = 0, 2, 20)",
    "customer": "c_acctbal = c_acctbal * 2, c_mktsegment = 'BUILDING'",
    "part": """p_size = IF(id % 2 = 0, 15, 5), p_container = 'MED BOX', p_brand = 'Brand#23',
        p_type = IF(id % 2 = 0, p_type, 'ECONOMY ANODIZED STEEL')""",
    "partsupp": "ps_availqty = ps_availqty + 500, ps_supplycost = ps_supplycost + 1",
    "orders": "o_orderdate = o_orderdate + 30, o_totalprice = o_totalprice + 1",
    "lineitem": "l_quantity = l_quantity + 45, l_shipdate = l_shipdate - 20",
}


class Tpch:
    """Each row is a stream, named by its `id`, of the log `TABLE_changes`."""

    def __init__(self, scale):
        self.database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        [extension] = files("duckdb_extension_tpch").rglob("tpch.duckdb_extension")
        self.database.execute(f"LOAD '{extension}'; CALL dbgen(sf = {scale})")
        self.queries = dict(self.rows("SELECT query_nr, query FROM tpch_queries()"))
        self.columns = {
            table: {n: _TYPES.get(t, t.lower()) for n, t, *_ in self.rows(f"DESCRIBE {table}")}
            for table in TABLES
        }
        for table in TABLES:
            self.database.execute(f"""
                CREATE TABLE all_{table} AS SELECT rowid AS id, * FROM {table}; DROP TABLE {table};
                CREATE TABLE {table} AS FROM all_{table} LIMIT 0""")

    def rows(self, query):
        return self.database.execute(query).fetchall()

    def view(self, table):
        return f"SELECT {', '.join(self.columns[table])} FROM latest.{table}_changes"

    def insert(self, table, where):
        absent = f"({where}) AND id NOT IN (SELECT id FROM {table})"
        return self._appends(table, f"INSERT INTO {table} FROM all_{table} WHERE {absent}")

    def update(self, table, where):
        return self._appends(table, f"UPDATE {table} SET {_UPDATES[table]} WHERE {where}")

    def delete(self, table, where):
        gone = self.rows(f"DELETE FROM {table} WHERE {where} RETURNING id")
        return [Append(str(id), [NewEvent(uuid4().hex, "deleted", b"{}")]) for (id,) in gone]

    def _appends(self, table, statement):
        appends = []
        for id, *values in self.rows(f"{statement} RETURNING *"):
            payload = json.dumps(dict(zip(self.columns[table], values, strict=True)), default=str)
            appends.append(Append(str(id), [NewEvent(uuid4().hex, "written", payload.encode())]))
        return appends


def assert_same_answer(ours, theirs):
    """Spark rounds a decimal quotient to six places, where DuckDB gives a double."""
    assert len(ours) == len(theirs)

    def comparable(row, like):
        return [
            Decimal(str(v)) if v is not None and isinstance(k, Decimal | float | int) else str(v)
            for v, k in zip(row, like, strict=True)
        ]

    in_order = (sorted(comparable(row, theirs[0]) for row in rows) for rows in (ours, theirs))
    for row, wanted in zip(*in_order, strict=True):
        for a, b, kind in zip(row, wanted, map(type, theirs[0]), strict=True):
            assert math.isclose(a, b, abs_tol=1e-6) if kind is float else a == b, (row, wanted)
