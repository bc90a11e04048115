"""The clients' drills, on one throw-away broker."""

import pytest

from gapless.ops import drills
from gapless.ops.drills.kit.stage import Stage


@pytest.fixture(scope="module")
def stage(jvm):
    with Stage() as stage:
        yield stage


@pytest.mark.parametrize("name", ["partitioner", "pause-rebalance"])
def test_the_drill_damages_the_plain_client_and_not_ours(stage, name):
    assert drills.run(name, stage).objections == []
