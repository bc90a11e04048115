import pytest

from tests.connectors.sinks.conftest import bigquery_endpoint, warehouse
from tests.ops.erasure.kit import ADDRESS
from tests.projector.pipeline.conftest import new_rig

__all__ = ["bigquery_endpoint", "new_rig", "warehouse"]
COLUMNS = {"address": "string", "amount": "bigint"}


@pytest.fixture
def new_shop(new_rig):
    """A rig in which the stream `ada` has the address, and `bob` another."""

    def make(**options):
        rig = new_rig(**options).declare(COLUMNS)
        rig.define("homes", "SELECT _stream AS stream, address, amount FROM log")
        for amount in (1, 20):
            homes = {"ada": ADDRESS, "bob": "Mill Lane"}.items()
            rig.append(*((name, {"address": home, "amount": amount}) for name, home in homes))
        return rig

    return make


@pytest.fixture
def shop(new_shop):
    rig = new_shop(partitions=1)
    assert rig.run() == []
    return rig
