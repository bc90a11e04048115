"""One real Cassandra node for all tests, as a pytest plugin.

GAPLESS_TEST_CASSANDRA names a node that is already running, as HOST:PORT.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import pytest

from gapless.core import ports
from gapless.core.jvm import jars, java
from gapless.core.ports import HOST
from tests.servers import missing, until_listening

_OPENED = (
    *("java.base/java.io", "java.base/java.lang", "java.base/java.lang.reflect"),
    *("java.base/java.nio", "java.base/java.util", "java.base/sun.nio.ch"),
    *("java.base/java.util.concurrent", "java.base/java.util.concurrent.atomic"),
    *("java.base/jdk.internal.misc", "java.base/jdk.internal.ref"),
    *("java.management/com.sun.jmx.remote.security", "java.rmi/sun.rmi.registry"),
    *("java.rmi/sun.rmi.server", "java.sql/java.sql", "jdk.unsupported/sun.misc"),
    "jdk.management/com.sun.management.internal",
)
_LOGGING = """<configuration>
<appender name="out" class="ch.qos.logback.core.ConsoleAppender">
<encoder><pattern>%date %level %msg%n</pattern></encoder></appender>
<root level="WARN"><appender-ref ref="out"/></root></configuration>"""


class Node:
    """A process of Apache Cassandra on loopback. Further `settings` go into its cassandra.yaml.

    With a `seed`, it joins that node's cluster, on the same ports of another `host`.
    """

    def __init__(
        self, folder: Path, host: str = HOST, seed: "Node | None" = None, **settings: object
    ) -> None:
        self.host = host
        self.port, self._storage_port = (seed.port, seed._storage_port) if seed else ports.pick(2)
        self._folder, self._settings = folder, settings

    def start(self) -> None:
        folder, class_path = self._folder, jars.fetch("cassandra")
        (folder / "cassandra.yaml").write_text(json.dumps(self._yaml() | self._settings))
        (folder / "logback.xml").write_text(_LOGGING)
        properties = {
            "cassandra-foreground": "yes",
            "cassandra.config": (folder / "cassandra.yaml").as_uri(),
            "cassandra.storagedir": folder,
            "cassandra.triggers_dir": folder,
            "cassandra.native.epoll.enabled": "false",
            "cassandra.skip_wait_for_gossip_to_settle": 0,
            "cassandra.ring_delay_ms": 0,
            "cassandra.superuser_setup_delay_ms": 0,
            "cassandra.test.flush_local_schema_changes": "false",
            "cassandra.unsafesystem": "true",  # no fsync of Cassandra's own tables
            "logback.configurationFile": folder / "logback.xml",
        }
        command = [
            *(java.find(), "-Xms512m", "-Xmx1g", "-XX:+UseSerialGC"),
            f"-javaagent:{next(jar for jar in class_path if jar.name.startswith('jamm-'))}",
            *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED),
            *(f"-D{name}={value}" for name, value in properties.items()),
            *("-cp", os.pathsep.join(map(str, class_path))),
            "org.apache.cassandra.service.CassandraDaemon",
        ]
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)

    def wait(self) -> None:
        until_listening(self.process, self.port, self._folder / "log", self.host)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def _yaml(self) -> dict[str, object]:
        seeds = [{"seeds": f"{HOST}:{self._storage_port}"}]
        return {
            "listen_address": self.host,
            "rpc_address": self.host,
            "native_transport_port": self.port,
            "storage_port": self._storage_port,
            "seed_provider": [
                {
                    "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                    "parameters": seeds,
                }
            ],
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "num_tokens": 4,
            "commitlog_sync": "periodic",
            "commitlog_sync_period": "10000ms",
            "auto_snapshot": False,
            # Tests share a busy machine, where a slow answer is no fault.
            **{f"{kind}request_timeout": "25s" for kind in ("", "read_", "write_", "range_")},
            "cas_contention_timeout": "10s",
        }


class Cassandra:
    """Gives out keyspaces, and a way to look at them that does not go through Gapless."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.port = int(address.rpartition(":")[2])

    def new_keyspace(self) -> str:
        """The URL of a keyspace that does not exist yet."""
        return f"cassandra://{self.address}/test_{uuid4().hex}"

    @cached_property
    def shared_keyspace(self) -> str:
        """For tests that keep to logs and notes of their own."""
        return self.new_keyspace()

    @cached_property
    def session(self):
        from cassandra.cluster import Cluster

        quick = {"schema_metadata_enabled": False, "token_metadata_enabled": False}
        return Cluster([HOST], self.port, protocol_version=4, **quick).connect()

    def cql(self, statement: str, *parameters: object) -> list:
        return list(self.session.execute(statement, parameters, timeout=120))

    def close(self) -> None:
        if "session" in self.__dict__:
            self.session.cluster.shutdown()


@pytest.fixture(scope="session")
def cassandra(jvm: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cassandra]:
    try:
        from cassandra import cluster  # noqa: F401
    except ImportError:
        missing("cassandra-driver is not installed.")
    with ExitStack() as stack:
        if not (address := os.environ.get("GAPLESS_TEST_CASSANDRA")):
            node = Node(tmp_path_factory.mktemp("cassandra"))
            node.start()
            stack.callback(node.close)
            node.wait()
            address = f"{HOST}:{node.port}"
        yield stack.enter_context(closing(Cassandra(address)))
