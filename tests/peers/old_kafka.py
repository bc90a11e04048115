"""A broker of a release from before KRaft, with its ZooKeeper."""

import os
import socket
import subprocess

from gapless.core import ports
from gapless.core.jvm import jars, java
from gapless.core.ports import HOST
from tests.servers import eventually, until_listening


class OldKafka:
    """`version` names a group of jars.lock, such as "2.8"."""

    def __init__(self, folder, version):
        self.folder, self._processes = folder, {}
        self._class_path = os.pathsep.join(map(str, jars.fetch(f"kafka-{version}")))
        self._port, self._keeper_port = ports.pick(2)
        self.bootstrap = f"{HOST}:{self._port}"

    def __enter__(self):
        keeper = {
            "dataDir": "zookeeper",
            "clientPortAddress": HOST,
            "clientPort": self._keeper_port,
            "tickTime": 500,
            "admin.enableServer": "false",
        }
        try:
            self._run("org.apache.zookeeper.server.ZooKeeperServerMain", keeper, self._keeper_port)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes.values():
            process.kill()
            process.wait()

    def start(self):
        broker = {
            "listeners": f"PLAINTEXT://{self.bootstrap}",
            "log.dirs": "data",
            "zookeeper.connect": f"{HOST}:{self._keeper_port}",
            "zookeeper.connection.timeout.ms": 60_000,
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 2 << 20,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
        }
        self._run("kafka.Kafka", broker, self._port)

    def kill(self):
        """Kills the broker, and waits until its session has expired, or it could not come back."""
        self._processes["kafka.Kafka"].kill()
        self._processes["kafka.Kafka"].wait()
        eventually(lambda: b"/brokers/ids" not in self._sessions())

    def _sessions(self):
        with socket.create_connection((HOST, self._keeper_port)) as keeper:
            keeper.sendall(b"dump")
            return keeper.makefile("rb").read()

    def _run(self, main, properties, port):
        file, log = self.folder / f"{port}.properties", self.folder / f"{port}.log"
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        options = ["-Xmx256m", "-XX:+UseSerialGC", "-Dzookeeper.4lw.commands.whitelist=dump"]
        command = [java.find(), *options, "-cp", self._class_path, main, file]
        with log.open("ab") as output:
            process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        self._processes[main] = process
        until_listening(process, port, log)
