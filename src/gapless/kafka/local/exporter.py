"""Prometheus's JMX exporter, as an agent inside a node's JVM."""

import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from gapless.core import ports
from gapless.core.formats import files
from gapless.core.jvm import jars
from gapless.core.ports import HOST

_RULES = "exporter.yaml"


class Exporter:
    """A node has an exporter while its folder has a port for it."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._port = directory, directory / "exporter.port"

    @property
    def address(self) -> str | None:
        return f"{HOST}:{self._port.read_text()}" if self._port.exists() else None

    def enable(self) -> None:
        """Write its rules, and reuse its earlier port if that is free."""
        rules = resources.files("gapless.kafka.local") / _RULES
        (self._directory / _RULES).write_bytes(rules.read_bytes())
        port = self._port.read_text() if self._port.exists() else ""
        if not (port and ports.is_free(int(port))):
            self._port.write_text(str(ports.pick(1)[0]))

    def disable(self) -> None:
        self._port.unlink(missing_ok=True)

    def option(self) -> str:
        [agent] = jars.fetch("metrics")
        return f"-javaagent:{agent}={self.address}:{_RULES}"


def write_targets(file: Path, addresses: Mapping[int, str]) -> None:
    """Write the file for Prometheus's `file_sd_configs`, which follows it as ports change."""
    targets = [{"targets": [at], "labels": {"node": str(node)}} for node, at in addresses.items()]
    files.save(file, json.dumps(targets, indent=2).encode())
