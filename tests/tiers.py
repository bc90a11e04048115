"""Tells the tests that need a server or a JVM from those of `make quick`, as a pytest plugin."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

SERVER_FIXTURES = {
    "jvm",  # Kafka, Spark and Cassandra all come through it
    "postgres",
    "database",  # the PostgreSQL of tests/security
    "mariadb",
    "bigquery_endpoint",
    "s3_port",
    "browser",
    "theirs",  # asks for its broker only when it is called
}
# A fixture that is given one of these as its parameter asks for that server by name.
SERVER_PARAMETERS = ("postgres", "mariadb", "cassandra", "warehouse")
_SERVER_PROGRAMS = {"initdb", "postgres", "pgbouncer", "mariadbd", "prometheus"}
_FIX = "Ask for the fixture `jvm` or the server's own, or mark the test `server`."


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        named = any(isinstance(each, str) and each in SERVER_PARAMETERS for each in parameters)
        if named or SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.server)


def pytest_configure(config: pytest.Config) -> None:
    folder = TemporaryDirectory(prefix="decoy-java-")
    config.add_cleanup(folder.cleanup)
    config.pluginmanager.register(Guard(Path(folder.name)))


class Guard:
    """Fails a quick test that starts a server. It does so in every tier, so that CI notices.

    JAVA_HOME names a decoy that only leaves a file behind, which shows a child's attempt too.
    """

    def __init__(self, java_home: Path) -> None:
        java = java_home / "bin" / "java"
        java.parent.mkdir()
        java.write_text('#!/bin/sh\n: > "$0.started"\nexit 1\n')
        java.chmod(0o755)
        self._java_home, self._trace = java_home, java.with_suffix(".started")
        self._patch, self._is_on, self._offences = pytest.MonkeyPatch(), False, []
        sys.addaudithook(self._watch_programs)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        if not (item.get_closest_marker("server") or item.get_closest_marker("extended")):
            self._patch.setenv("JAVA_HOME", str(self._java_home))
            self._is_on = True
        try:
            return (yield)
        finally:
            self._lift()

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef) -> None:
        """The fixture may still start, since pytest would keep its failure for later tests."""
        if self._is_on and fixturedef.argname in SERVER_FIXTURES:
            self._offences.append(f"asked for {fixturedef.argname}")
            self._lift()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Iterator[None]:
        try:
            yield
        finally:
            offences, self._offences = self._offences, []
            if self._trace.exists():
                self._trace.unlink()
                offences.append("started Java")
        if offences:
            pytest.fail(f"A quick test {offences[0]}. {_FIX}", pytrace=False)

    def _watch_programs(self, event: str, arguments: tuple) -> None:
        if self._is_on and event == "subprocess.Popen":
            program = Path(os.fsdecode(arguments[0])).name
            if program in _SERVER_PROGRAMS:
                self._offences.append(f"started {program}")

    def _lift(self) -> None:
        self._patch.undo()
        self._is_on = False
