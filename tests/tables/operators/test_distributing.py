"""A large batch stays on the executors, which look up the state. It must give the same table."""

import random

import pytest

from gapless.projector import staging
from gapless.tables.models.state import RemoteState
from tests.tables.operators.changes import COLUMNS, random_changes, verbatim
from tests.tables.operators.kit import Logs, assert_same_rows
from tests.tables.operators.test_queries import QUERIES


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.extended] * (n != "left join")) for n in QUERIES]
)
def test_executors_and_the_driver_can_take_turns(spark, keep, postgres, name):
    rng, logs = random.Random(name), Logs(spark, {"a": COLUMNS, "b": COLUMNS})
    kept = keep(logs, QUERIES[name], url := postgres.new_database())
    models, own = kept.models, kept.generation
    for number in range(3):
        changes = random_changes(rng, logs, sizes=[12])
        if number != 1:
            kept.apply(**changes)
            continue
        frames = {log: logs.frame(log, events) for log, events in changes.items()}
        with (
            kept.graph.distribute(frames, RemoteState(url, own.state_table)) as spread,
            staging.staged(models, url, own.shape, spread) as staged,
            models.database.transaction(),
        ):
            staged.apply(models, own)
    assert_same_rows(kept.rows(), verbatim(logs, QUERIES[name]))
