"""Which nodes a local cluster has, and how each is configured."""

import uuid
from collections.abc import Mapping
from pathlib import Path

import msgspec

from gapless.core import formats, ports
from gapless.core.formats import files
from gapless.core.ports import HOST

FORMAT = 1
CONTROLLER = 0
"""The node id of the separate controller. Brokers are 1, 2, 3…"""

_QUICK_AND_SMALL = {
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
    "replica.lag.time.max.ms": 4000,
    "controller.quorum.election.timeout.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "log.segment.bytes": 128 << 20,
    "num.io.threads": 4,
    "num.network.threads": 2,
    "background.threads": 2,
}


class ClusterLayout(msgspec.Struct, frozen=True):
    cluster_id: str
    controller_port: int
    broker_ports: tuple[int, ...]
    format: int = FORMAT

    @classmethod
    def new(cls, brokers: int, cluster_id: str | None = None) -> "ClusterLayout":
        controller, *others = ports.pick(brokers + 1)
        # Sixteen bytes in base64. Hex digits keep it from starting with "-", as an option does.
        return cls(cluster_id or f"{uuid.uuid4().hex[:21]}A", controller, tuple(others))

    @classmethod
    def load(cls, path: Path) -> "ClusterLayout":
        return formats.decode(str(path), path.read_bytes(), cls, FORMAT)

    def save(self, path: Path) -> None:
        files.save(path, msgspec.json.encode(self))

    @property
    def bootstrap(self) -> str:
        return ",".join(f"{HOST}:{port}" for port in self.broker_ports)

    @property
    def brokers(self) -> list[int]:
        return list(range(1, len(self.broker_ports) + 1))

    @property
    def controller(self) -> int:
        """A single broker is its own controller. Several have a separate one that outlives them."""
        return CONTROLLER if len(self.brokers) > 1 else 1

    @property
    def nodes(self) -> list[int]:
        return sorted({self.controller, *self.brokers})

    def listeners(self, node: int) -> dict[str, int]:
        listeners = {"PLAINTEXT": self.broker_ports[node - 1]} if node in self.brokers else {}
        return listeners | ({"CONTROLLER": self.controller_port} if node == self.controller else {})

    def properties(self, node: int, overrides: Mapping[str, object]) -> str:
        listeners = self.listeners(node)
        roles = {"PLAINTEXT": "broker", "CONTROLLER": "controller"}
        replicas = min(3, len(self.brokers))
        properties = {
            "node.id": node,
            "process.roles": ",".join(roles[name] for name in listeners),
            "listeners": ",".join(f"{name}://{HOST}:{port}" for name, port in listeners.items()),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"{self.controller}@{HOST}:{self.controller_port}",
            "log.dirs": "data",  # relative, so that the folder may have any name, and move
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": min(2, replicas),
            "share.coordinator.state.topic.replication.factor": replicas,
            "share.coordinator.state.topic.min.isr": min(2, replicas),
            **_QUICK_AND_SMALL,
            **overrides,
        }
        return "".join(f"{key}={value}\n" for key, value in properties.items())
