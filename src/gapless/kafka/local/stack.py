"""A project's local Kafka: started by the first command to need it, stopped by the last to leave.

Starts and stops are serialised by one lock, and each command holds a share of another while it
uses the cluster. No process supervises: what a killed command left, the next one adopts.
"""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gapless.core import locks
from gapless.core.forks import this_process
from gapless.core.jvm import java
from gapless.errors import GaplessError
from gapless.kafka.local import exporter
from gapless.kafka.local.cluster import Cluster

logger = logging.getLogger(__name__)


@contextmanager
def kafka(state_directory: Path) -> Iterator[str]:
    """Join the project's cluster, starting whatever is down, and give its bootstrap address."""
    stack, member = _Stack(state_directory), this_process()
    try:
        with ExitStack() as membership:
            with locks.holding(stack.lock):
                bootstrap = stack.start()
                share = membership.enter_context(locks.holding(stack.users, shared=True))
            try:
                yield bootstrap
            finally:
                if this_process() == member:  # a child that was forked just now has a copy still
                    fcntl.flock(share, fcntl.LOCK_UN)
    finally:
        if this_process() == member:
            with locks.holding(stack.lock):
                stack.stop_unless_needed()


def up(state_directory: Path, brokers: int | None = None, *, metrics: bool = False) -> str:
    """Start the cluster and keep it until `down`. Without `brokers`, its size stays.

    With `metrics`, its nodes have exporters until it stops.
    """
    stack = _Stack(state_directory)
    with locks.holding(stack.lock):
        try:
            if brokers is not None and brokers != stack.size:
                stack.resize(brokers)
            if metrics and not stack.metered.exists():
                stack.stop_to("gain metrics")
                stack.metered.touch()
            bootstrap = stack.start()
            stack.kept.touch()
        finally:
            stack.stop_unless_needed()
    return bootstrap


def down(state_directory: Path) -> bool:
    """Undo `up`. False if commands still use the cluster: the last of them will stop it."""
    stack = _Stack(state_directory)
    with locks.holding(stack.lock):
        stack.kept.unlink(missing_ok=True)
        return stack.stop_unless_needed()


def address(state_directory: Path) -> str | None:
    """The bootstrap address, if a broker is serving. Starts nothing."""
    stack = _Stack(state_directory)
    if not stack.started.exists():
        return None
    cluster = stack.cluster()
    return cluster.bootstrap if set(cluster.ready()) & set(cluster.brokers) else None


def exporters(state_directory: Path) -> dict[int, str]:
    """By node, where Prometheus can scrape it."""
    stack = _Stack(state_directory)
    return stack.cluster().exporters() if stack.started.exists() else {}


def check(state_directory: Path) -> None:
    """Raise, with the cause, if a node has died and no other command is restarting it."""
    stack = _Stack(state_directory)
    if stack.started.exists() and not locks.is_held(stack.lock):
        stack.cluster().check()


class _Stack:
    """The files under `.gapless/kafka`. Whoever changes anything must hold `lock`."""

    def __init__(self, state_directory: Path) -> None:
        self._directory = state_directory.absolute() / "kafka"
        self._size = self._directory / "brokers"
        self.lock = self._directory / "turn.lock"
        self.users = self._directory / "users.lock"
        self.kept = self._directory / "kept"
        self.metered = self._directory / "metered"
        self._targets = self._directory / "targets.json"
        self.started = self._directory / "started"
        """Exists from before any node starts until after all have stopped."""

    @property
    def size(self) -> int:
        return int(self._size.read_text() or 1) if self._size.exists() else 1

    @property
    def in_use(self) -> bool:
        return locks.is_held(self.users, shared=True)

    def cluster(self) -> Cluster:
        folder = self._directory / f"cluster-of-{self.size}"
        return Cluster(folder, self.size, metrics=self.metered.exists())

    def start(self) -> str:
        cluster = self.cluster()
        # Under the lock, a node that is still starting was left so by a killed command.
        cluster.kill(*set(cluster.running()) - set(cluster.ready()))
        if cluster.running() != cluster.nodes:
            java.find()  # its absence is the first thing to say
            verb = "Restarting" if self.started.exists() else "Starting"
            logger.info("%s the local Kafka.", verb)
            if not cluster.running() and not self.in_use:
                for port in cluster.leave_taken_ports()[:1]:
                    logger.warning(
                        "Port %d is taken by another program, so the local Kafka moves to %s.",
                        port,
                        cluster.bootstrap,
                    )
            self.started.touch()
            cluster.start()
            if cluster.metrics:
                exporter.write_targets(self._targets, cluster.exporters())
        return cluster.bootstrap

    def resize(self, brokers: int) -> None:
        """Each size is a cluster of its own, since a topic keeps the replicas it was made with."""
        self.stop_to("change its size")
        self._size.write_text(str(brokers))

    def stop_to(self, change: str) -> None:
        if self.in_use:
            raise GaplessError(
                f"The local Kafka cannot {change} while another command uses it. "
                "Stop that command first."
            )
        self.kept.unlink(missing_ok=True)
        self.stop_unless_needed()

    def stop_unless_needed(self) -> bool:
        if self.kept.exists() or self.in_use:
            return False
        if self.started.exists():
            try:
                self.cluster().stop()
            finally:
                if not self.cluster().running():
                    self.started.unlink()
        self.metered.unlink(missing_ok=True)
        self._targets.unlink(missing_ok=True)
        return True
