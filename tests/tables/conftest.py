import itertools
from contextlib import ExitStack, closing

import pytest

from tests.tables.operators.kit import Kept


@pytest.fixture
def keep(tmp_path):
    """Keeps a query over some `Logs`, by default in a SQLite database of its own."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(logs, query, url=None, **options):
            url = url or f"sqlite:///{tmp_path}/kept-{next(numbers)}.db"
            return stack.enter_context(closing(Kept(logs, url, query, **options)))

        yield start
