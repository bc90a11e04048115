"""Tells the tests that need a server or a JVM from those of `make quick`, as a pytest plugin."""

import pytest

# Kafka, Spark and Cassandra all come through `jvm`. `theirs` asks for its broker only when called.
SERVER_FIXTURES = {"jvm", "postgres", "mariadb", "bigquery_endpoint", "browser", "theirs"}
# A fixture that is given one of these as its parameter asks for that server by name.
SERVER_PARAMETERS = ("postgres", "mariadb", "cassandra", "warehouse")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        named = any(isinstance(each, str) and each in SERVER_PARAMETERS for each in parameters)
        if named or SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.server)
