import pytest

from tests.projector.pipeline.conftest import new_rig  # noqa: F401
from tests.store.cassandra.proxy import Proxy
from tests.store.conftest import connect, log, store  # noqa: F401


@pytest.fixture
def url(cassandra):
    return cassandra.shared_keyspace


@pytest.fixture
def proxy(cassandra):
    with Proxy(cassandra.port) as proxy:
        yield proxy


@pytest.fixture
def keyspace(cassandra):
    """The name of an empty one, for a user's own tables."""
    name = cassandra.new_keyspace().rpartition("/")[2]
    replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    cassandra.cql(f"CREATE KEYSPACE {name} WITH replication = {replication}")
    return name
