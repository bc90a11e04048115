"""Saving an operator's state."""

from contextlib import closing

from gapless.core.database import connect
from gapless.tables.models.state import SavedState


def test_a_large_batch_that_is_nearly_in_order_is_saved(tmp_path):
    """A quicksort recurses once for each of these keys, which ends the process."""
    entries = {f"{number:09}": "state" for number in (*range(1, 250_000), 0)}
    with closing(connect(f"sqlite:///{tmp_path}/models.db")) as database:
        database.execute("CREATE TABLE saved (key TEXT PRIMARY KEY, state TEXT)")
        database.execute("INSERT INTO saved VALUES ('000000001', 'so that it is no first state')")
        SavedState(database, "saved").save(entries)
        assert dict(database.rows("SELECT * FROM saved")) == entries
