"""The audit of what `dedupe_by` and `tombstones = "delete"` have saved."""

import time

import pytest

from tests.projector.foreign_topics.kit import TOTAL

pytestmark = pytest.mark.usefixtures("spark")


@pytest.mark.parametrize(
    ("settings", "query", "entries"),
    [
        ({"dedupe_by": "_stream", "dedupe_window": "1h"}, TOTAL, "key LIKE 'seen %'"),
        ({"tombstones": "delete"}, "SELECT _stream, amount FROM pay", "true"),
    ],
    ids=["dedupe", "latest"],
)
def test_missing_extra_and_altered_entries_are_named_and_repaired(theirs, settings, query, entries):
    rig = theirs().declare(**settings).define("t", query)
    rig.send(("old", 1), timestamp=int((time.time() - 9000) * 1000))  # dedupe_by forgets it
    rig.send(("a", 1), ("b", 2))
    assert rig.run() == []
    rig.send(("a", 1), ("c", 3))
    assert rig.run() == []
    state = rig.project.models.get("t").state_table
    found = [key for (key,) in rig.sql(f"SELECT key FROM {state} WHERE {entries}")]
    assert len(found) == (3 if "dedupe_by" in settings else 4)
    rig.sql(f"DELETE FROM {state} WHERE key = '{found[0]}'")
    rig.sql(f"UPDATE {state} SET state = '9' || state WHERE key = '{found[1]}'")
    rig.sql(f"INSERT INTO {state} SELECT key || 'x', state FROM {state} WHERE key = '{found[2]}'")

    status, output = rig.cli("audit", "t", "--repair")
    assert status == 0 and "Its saved state is wrong for 3 keys." in output
    for kind, key in zip(("missing", "altered", "unexpected"), found, strict=False):
        assert f"{kind} state: {key}" in output


def test_a_key_may_have_saved_its_last_time_where_an_earlier_one_was_greater(theirs):
    rig = theirs().declare(tombstones="delete").define("t", "SELECT _stream, amount FROM pay")
    rig.send(("a", 1), timestamp=9000)
    rig.send(("a", 2), timestamp=5000)
    assert rig.run() == []
    state = rig.project.models.get("t").state_table
    for saved, verdict in (("5000000 0", "equal"), ("4000000 0", "differs")):
        rig.sql(f"UPDATE {state} SET state = '{saved}'")
        assert rig.audited("t") == verdict
