"""What the stream does with a row whose last event is erased."""

import gapless
from tests.connectors.sources.wal.conftest import LARGE


def test_a_changed_row_is_captured_whole_and_a_deleted_one_brings_nothing_back(captured):
    captured.sql(
        "CREATE TABLE t (id int PRIMARY KEY, body text, n int)",
        f"INSERT INTO t VALUES (1, {LARGE.format('a')}, 0), (2, 'secret', 0)",
    )
    captured.source()
    captured.sync()
    gapless.erase(captured.rig.project, "log", stream=["1", "2"], fields="body")
    captured.sql("UPDATE t SET n = 0")
    captured.sync()
    assert [row["body"] for _, row in captured.history()] == [None, None]
    captured.sql("UPDATE t SET n = 1 WHERE id = 1", "DELETE FROM t WHERE id = 2")
    captured.sync()
    assert ("secret" in str(captured.history()), captured.latest()) == (False, captured.table())
