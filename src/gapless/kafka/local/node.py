"""One Kafka process and its folder. Any process can find and control it through that folder."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from importlib import resources
from pathlib import Path

from gapless.core import locks
from gapless.core.jvm import jars, java
from gapless.core.jvm.class_archive import ClassArchive
from gapless.kafka.local.exporter import Exporter

POLL = 0.05
_JVM = (
    "-Xms32m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.configurationFile=log4j2.properties",
    "-Dlog4j2.disableJmx=true",
)
_CAUSES = {
    "Address already in use": "another program took its port",
    "No space left on device": "the disk is full",
    "OutOfMemoryError": "it ran out of memory",
    "Too many open files": "it ran out of file descriptors",
}


class Node:
    """The process inherits a lock on its pid file, so it lives exactly while that lock is held.

    A pid left by a crash, a reboot or a copy of the folder is therefore never signalled.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.data = directory / "data"
        self.log = directory / "kafka.log"
        self.exporter = Exporter(directory)
        self._pid = directory / "pid"
        self._classes = directory / "classes.jsa"

    @property
    def alive(self) -> bool:
        return locks.is_held(self._pid)

    @property
    def ready(self) -> bool:
        return self.alive and "Kafka Server started" in self._output()

    @property
    def formatted(self) -> bool:
        return (self.data / "meta.properties").exists()

    @property
    def pid(self) -> int | None:
        while self.alive:
            if (text := self._pid.read_text()).endswith("\n"):
                return int(text)
            time.sleep(POLL)
        return None

    def configure(self, properties: str) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "server.properties").write_text(properties)
        logging = resources.files("gapless.kafka.local") / "log4j2.properties"
        (self.directory / logging.name).write_bytes(logging.read_bytes())

    def format(self, cluster_id: str) -> None:
        shutil.rmtree(self.data, ignore_errors=True)  # what an interrupted format left
        self._run("kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", "server.properties")

    def start(self, *, metrics: bool = False) -> None:
        if metrics:  # without the archive, since a JVM with an agent cannot write one
            self.exporter.enable()
            options = [self.exporter.option()]
        else:
            self.exporter.disable()
            options = ClassArchive("broker", jars.fetch("broker")).options(self._classes)
        self._run(*options, "kafka.Kafka", "server.properties")

    def keep_classes(self) -> None:
        """Keep the JVM's class archive after a clean shutdown, for the next start of any node."""
        if not self.alive and self._classes.exists():
            ClassArchive("broker", jars.fetch("broker")).keep(self._classes)

    def drop_classes(self) -> None:
        """Delete the class archive after a kill, which may have truncated it."""
        self._classes.unlink(missing_ok=True)

    def signal(self, number: signal.Signals) -> None:
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def wait(self, deadline: float = float("inf")) -> None:
        while self.alive and time.monotonic() < deadline:
            time.sleep(POLL)

    def cause_of_death(self) -> str:
        output = self._output()
        for sign, cause in _CAUSES.items():
            if sign in output:
                return cause
        errors = re.findall(r"(?:Exception|Error): (.+)", output)
        if errors and ("Kafka Server started" not in output or "Shutdown broker" in output):
            return str(errors[-1])[:200].rstrip(". ")
        return "it was killed"

    def _run(self, *arguments: str) -> None:
        class_path = os.pathsep.join(map(str, jars.fetch("broker")))
        command = [str(java.find()), *_JVM, "-cp", class_path, *arguments]
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".previous.log"))
        with locks.holding(self._pid) as lock, self.log.open("wb") as log:
            lock.truncate(0)
            # The child records its own pid: no kill of the parent can leave it unrecorded.
            # In its own session, it is spared a Ctrl-C meant for one of several commands.
            child = subprocess.Popen(
                ["/bin/sh", "-c", 'echo $$ > pid && exec "$@"', "kafka", *command],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=child.wait, daemon=True).start()

    def _output(self) -> str:
        try:
            return self.log.read_text(errors="replace")
        except FileNotFoundError:
            return ""
