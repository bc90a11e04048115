"""test_retail.py on a small table: a load from Cassandra into Cassandra is killed, and goes on."""

import signal

from tests.store.cassandra.proxy import COPY

ROWS = 60


def test_a_load_goes_on_after_a_kill_between_commit_and_copy(
    cassandra, keyspace, proxy, new_rig, spark
):
    cassandra.cql(f"CREATE TABLE {keyspace}.sales (id int PRIMARY KEY, cents int)")
    for number in range(1, ROWS + 1):
        cassandra.cql(f"INSERT INTO {keyspace}.sales (id, cents) VALUES (%s, %s)", number, number)
    url = f"cassandra://{cassandra.address}/{keyspace}"
    rig = new_rig(store=url.replace(cassandra.address, proxy.address), partitions=1)
    source = {"url": url, "table": "sales", "chunk_rows": 10, "connections": 2}
    rig.settings["sources"] = {"log": source}
    rig.define("total", "SELECT count(*) AS lines, sum(cents) AS cents FROM log")

    first, second = (proxy.trap(COPY, holds="request") for _ in range(2))
    first.release()
    with rig.spawn("run", "--once", "--only", "source", spark=spark) as process:
        try:
            second.wait()
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    second.cut()
    rig.settings["store"]["url"] = url
    rig.reopen()
    chunks = cassandra.cql(f"SELECT first, last FROM {keyspace}.gapless_chunks")
    copied = sum(last - first + 1 for first, last in chunks)
    assert 0 < copied < rig.project.store.heads("log")[0].position < ROWS

    assert rig.run() == []
    assert rig.sql("SELECT * FROM total") == [(ROWS, ROWS * (ROWS + 1) // 2)]
