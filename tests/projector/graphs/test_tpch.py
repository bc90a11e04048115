"""TPC-H's queries, unchanged, over eight changing tables, against DuckDB."""

import pytest

from tests.tpch import TABLES, Tpch, assert_same_answer


def batches(tpch, tables):
    yield {table: tpch.insert(table, "id % 20 != 19 OR id < 25") for table in tables}
    for n in range(3):
        changing = [table for table in tables if table != "region"]
        yield {
            table: [
                *tpch.insert(table, f"id % 3 = {n}"),
                *tpch.update(table, f"id % 41 = {11 + n}"),
                *tpch.delete(table, f"id % 53 = {15 + n}"),
            ]
            for table in changing
        }


def check(rig, scale, numbers):
    tpch = Tpch(scale)
    queries = {f"q{n}": tpch.queries[n] for n in numbers}
    tables = [t for t in TABLES if any(f" {t}" in query for query in queries.values())]
    for table in tables:
        rig.add_log(f"{table}_changes", tpch.columns[table]).define(table, tpch.view(table))
    for name, query in queries.items():
        rig.define(name, query)
    answers = {name: [] for name in queries}
    with rig.running():
        for batch in batches(tpch, tables):
            for table, appends in batch.items():
                rig.project.store.append(f"{table}_changes", appends)
            rig.wait_until_current(*queries, seconds=1500)
            for name, query in queries.items():
                answers[name].append(expected := tpch.rows(query))
                assert_same_answer(rig.sql(f"SELECT * FROM {name}"), expected)
    unmoved = [name for name, each in answers.items() if each[1:] == each[:-1]]
    assert not unmoved, "The changes must reach every answer."


def test_a_part_of_tpch_follows_inserts_updates_and_deletes(new_rig):
    check(new_rig(), 0.002, [3, 13, 22])


@pytest.mark.extended
@pytest.mark.timeout(2400)
def test_all_of_tpch_follows_inserts_updates_and_deletes(each_rig):
    check(each_rig, 0.01, range(1, 23))
