"""A Spark standalone cluster on loopback: a master and two workers, each a process of its own."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pyspark
import pytest

from gapless.core import ports
from gapless.kafka.local.cluster import Cluster
from tests.servers import eventually

HOME = Path(pyspark.__file__).parent


class Standalone:
    def __init__(self, java, folder):
        self.java, self.folder, self.processes = java, folder, []
        self.port, self.web_port = ports.pick(2)
        self.url = f"spark://{ports.HOST}:{self.port}"
        self.environment = os.environ | {
            "SPARK_HOME": str(HOME),
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_IP": ports.HOST,
            "SPARK_PUBLIC_DNS": ports.HOST,
            "PYSPARK_PYTHON": sys.executable,
            "JAVA_HOME": str(java.resolve().parents[1]),
        }

    def start(self):
        self._run("master.Master", "--port", self.port, "--webui-port", self.web_port)
        eventually(self.state)
        for _ in range(2):
            self.add_worker()
        eventually(lambda: self.state()["aliveworkers"] == 2)

    def add_worker(self):
        work = self.folder / f"worker-{len(self.processes)}"
        options = ("--cores", 1, "--memory", "1g", "--webui-port", 0, "--work-dir", work)
        self._run("worker.Worker", *options, self.url)

    def state(self):
        """What the master knows."""
        address = f"http://{ports.HOST}:{self.web_port}/json/"
        opener = build_opener(ProxyHandler({}))
        # While it starts, the master answers with a page of HTML.
        with suppress(OSError, json.JSONDecodeError), opener.open(address, timeout=30) as reply:
            return json.load(reply)
        return None

    def kill(self, process):
        """As when its machine dies: with its executors and their Python workers."""
        with suppress(psutil.NoSuchProcess):
            for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    def _run(self, main, *options):
        command = [self.java, "-Xmx256m", "-XX:+UseSerialGC", "-Dspark.master.rest.enabled=false"]
        command += ["-cp", HOME / "jars" / "*", f"org.apache.spark.deploy.{main}"]
        with (self.folder / f"{len(self.processes)}.log").open("wb") as log:
            self.processes.append(
                subprocess.Popen(
                    list(map(str, [*command, "--host", ports.HOST, *options])),
                    env=self.environment,
                    stdout=log,
                    stderr=log,
                )
            )


@pytest.fixture(scope="module")
def standalone(jvm, tmp_path_factory):
    cluster = Standalone(jvm, tmp_path_factory.mktemp("standalone"))
    try:
        cluster.start()
        yield cluster
    finally:
        for process in reversed(cluster.processes):
            cluster.kill(process)


@pytest.fixture(scope="module")
def three_brokers(jvm, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("brokers"), brokers=3) as cluster:
        yield cluster.bootstrap
        cluster.kill(*cluster.nodes)
