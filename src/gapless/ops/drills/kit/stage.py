"""Temporary servers and folders for drills, and a way to wait for a condition."""

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from gapless.errors import GaplessError
from gapless.kafka.local.cluster import Cluster

T = TypeVar("T")

_log = logging.getLogger(__name__)
PATIENCE_SECONDS = 480.0


class TooLong(GaplessError):
    """What a drill waited for did not happen."""


class Stage(ExitStack):
    """Owns the servers and folders. Drills may share one, so each uses topic names of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._root = self.enter_context(tempfile.TemporaryDirectory(prefix="gapless-drill-"))
        self._clusters: dict[int, Cluster] = {}

    def folder(self, name: str) -> Path:
        """A new, empty folder, which ends with the stage."""
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._root))

    def cluster(self, brokers: int = 1) -> Cluster:
        """A cluster with all its nodes running."""
        if brokers not in self._clusters:
            _log.info("Starting Kafka with %d broker%s.", brokers, "s" * (brokers > 1))
            cluster = self._clusters[brokers] = Cluster(self.folder("kafka"), brokers)
            self.callback(cluster.kill, *cluster.nodes)
        self._clusters[brokers].start()
        return self._clusters[brokers]


def wait_for(what: str, condition: Callable[[], T | None], seconds: float = PATIENCE_SECONDS) -> T:
    """Poll until the condition gives a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TooLong(f"Timed out after {seconds:.0f} s waiting for {what}. Try --verbose.")
        time.sleep(0.05)
    return value
