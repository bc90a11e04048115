"""Real Apache Kafka brokers on loopback, which can be stopped, killed and frozen one by one."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import Self

from gapless.core import ports
from gapless.errors import GaplessError, InvalidInput
from gapless.kafka.local.layout import CONTROLLER, ClusterLayout
from gapless.kafka.local.node import POLL, Node

_START_SECONDS = 180
_STOP_SECONDS = 20


class Cluster:
    """Brokers are nodes 1 to `brokers`. Ports, data and processes belong to the directory.

    `properties` are broker settings for every node, and apply from a node's next start. So does
    `metrics`, which gives each node an exporter for Prometheus.
    """

    def __init__(
        self,
        directory: Path,
        brokers: int = 1,
        properties: Mapping[str, object] | None = None,
        *,
        metrics: bool = False,
    ) -> None:
        if brokers < 1:
            raise InvalidInput(f"A cluster cannot have {brokers} brokers. Ask for one or more.")
        self.directory = directory.absolute()
        self.properties, self.metrics = dict(properties or {}), metrics
        self._file = self.directory / "layout.json"
        if not self._file.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            ClusterLayout.new(brokers).save(self._file)
        self._layout = ClusterLayout.load(self._file)
        if len(self.brokers) != brokers:
            raise InvalidInput(
                f"{directory} holds a cluster of {len(self.brokers)}, not {brokers}. "
                "Use another folder."
            )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def bootstrap(self) -> str:
        return self._layout.bootstrap

    @property
    def brokers(self) -> list[int]:
        return self._layout.brokers

    @property
    def nodes(self) -> list[int]:
        """The brokers and, where there are several, their controller, node 0."""
        return self._layout.nodes

    def running(self) -> list[int]:
        """The nodes that have a process, frozen or not."""
        return [node for node in self.nodes if self._node(node).alive]

    def ready(self) -> list[int]:
        """The running nodes that have finished starting."""
        return [node for node in self.nodes if self._node(node).ready]

    def exporters(self) -> dict[int, str]:
        """By node, the addresses of those that run with metrics."""
        return {n: at for n in self.running() if (at := self._node(n).exporter.address)}

    def pid(self, node: int) -> int | None:
        return self._node(node).pid

    def data_directory(self, node: int) -> Path:
        """The node's `log.dirs`: a folder TOPIC-PARTITION for each replica."""
        return self._node(node).data

    def start(self, node: int | None = None) -> None:
        """Start one node, or all that are down, and wait until they serve.

        If that fails or is interrupted, the nodes that this call started are gone again.
        """
        wanted = self.nodes if node is None else [node]
        down = [node for node in wanted if not self._node(node).alive]
        if taken := self._taken_ports(down):
            raise GaplessError(
                f"Port {taken[0]}, which the local Kafka needs, is taken by another program. "
                "Stop that program and try again."
            )
        try:
            self._prepare(down)
            for node in down:
                self._node(node).start(metrics=self.metrics)
            self._await(wanted)
        except BaseException:
            self.kill(*down)
            raise

    def stop(self) -> None:
        """Shut every node down cleanly; kill what takes too long, or if interrupted."""
        deadline = time.monotonic() + _STOP_SECONDS
        controller = self._layout.controller
        try:
            # A broker cannot shut down cleanly without its controller.
            if self._node(controller).alive:
                self.thaw(controller)
                for nodes in (self.brokers, [controller]):
                    for node in nodes:
                        self._node(node).signal(SIGTERM)
                        self.thaw(node)
                    for node in nodes:
                        self._node(node).wait(deadline)
                        self._node(node).keep_classes()
        finally:
            self.kill(*self.nodes)

    def kill(self, *nodes: int) -> None:
        """`kill -9` these nodes together, and wait until they are gone."""
        for node in nodes:
            self._node(node).signal(SIGKILL)
        for node in nodes:
            self._node(node).wait()
            self._node(node).drop_classes()

    def freeze(self, node: int) -> None:
        self._node(node).signal(SIGSTOP)

    def thaw(self, node: int) -> None:
        self._node(node).signal(SIGCONT)

    def check(self) -> None:
        """Raise, with the cause, if a node is down."""
        for node in self.nodes:
            if not self._node(node).alive:
                raise self._failure(node, "has died")

    def leave_taken_ports(self) -> list[int]:
        """Move a stopped cluster to new ports if another program has any. Returns those."""
        if taken := self._taken_ports(self.nodes):
            self._layout = ClusterLayout.new(len(self.brokers), self._layout.cluster_id)
            self._layout.save(self._file)
        return taken

    def _node(self, node: int) -> Node:
        if node not in self.nodes:
            raise InvalidInput(f"There is no node {node}. There are: {self.nodes}.")
        return Node(self.directory / ("controller" if node == CONTROLLER else f"broker-{node}"))

    def _taken_ports(self, nodes: Sequence[int]) -> list[int]:
        needed = [port for node in nodes for port in self._layout.listeners(node).values()]
        # A killed process gives up its sockets a moment after its lock.
        deadline = time.monotonic() + 1
        while not all(map(ports.is_free, needed)) and time.monotonic() < deadline:
            time.sleep(POLL)
        return [port for port in needed if not ports.is_free(port)]

    def _prepare(self, nodes: Sequence[int]) -> None:
        for node in nodes:
            self._node(node).configure(self._layout.properties(node, self.properties))
        blank = [node for node in nodes if not self._node(node).formatted]
        for node in blank:
            self._node(node).format(self._layout.cluster_id)
        for node in blank:
            self._node(node).wait(time.monotonic() + _START_SECONDS)
            if self._node(node).alive or not self._node(node).formatted:
                raise self._failure(node, "could not be set up")

    def _await(self, nodes: Sequence[int]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while waiting := [node for node in nodes if not self._node(node).ready]:
            for node in waiting:
                if not self._node(node).alive or time.monotonic() > deadline:
                    raise self._failure(node, "could not start")
            time.sleep(POLL)

    def _failure(self, number: int, what: str) -> GaplessError:
        node = self._node(number)
        cause = "it took too long" if node.alive else node.cause_of_death()
        return GaplessError(
            f"The local Kafka {node.directory.name.replace('-', ' ')} {what}: {cause}. "
            f"Run the command again to restart it; its log is {node.log}."
        )
