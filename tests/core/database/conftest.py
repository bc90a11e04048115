from contextlib import ExitStack, closing

import psycopg
import pytest

from gapless.core.database import silence


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def own():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda opened: stack.enter_context(closing(opened))


@pytest.fixture
def admin(postgres):
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        yield connection


@pytest.fixture
def sessions(admin):
    """How many Gapless has in a URL's database, as the server counts them."""
    count = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND application_name = 'gapless'"
    )
    return lambda url: admin.execute(count, [url.rpartition("/")[2]]).fetchone()[0]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(silence, "SILENCE_SECONDS", 0.5)
