from contextlib import ExitStack, closing
from uuid import uuid4

import pytest

from gapless.core.settings import LogSettings
from gapless.store import open_store


@pytest.fixture(params=["sqlite", "postgres", "cassandra"])
def server(request):
    return request.param


@pytest.fixture
def url(server, request, tmp_path):
    """Tables are slow to make on Cassandra, so there the tests share a keyspace."""
    if server == "cassandra":
        return request.getfixturevalue("cassandra").shared_keyspace
    if server == "postgres":
        return request.getfixturevalue("postgres").new_database()
    assert server == "sqlite", "A new store needs its own URL here."
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def connect(url):
    """Each call gives a store that shares nothing with the others, as in another process."""
    with ExitStack() as stores:
        yield lambda url=url: stores.enter_context(closing(open_store(url)))


@pytest.fixture
def store(connect):
    return connect()


@pytest.fixture
def log(store):
    return store.create_log(f"log_{uuid4().hex}", LogSettings(partitions=3)).name
