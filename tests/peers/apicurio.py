"""A real Schema Registry on loopback: Apicurio's, through its implementation of Confluent's API."""

import subprocess
import tarfile
from contextlib import contextmanager, suppress

from confluent_kafka.schema_registry import SchemaRegistryClient

from gapless.core import ports
from gapless.core.jvm import jars
from gapless.core.ports import HOST
from tests import conda
from tests.servers import eventually, until_listening


class _Archive(jars.Jar):
    @property
    def name(self):
        return super().name.replace(".jar", "-all.tar.gz")


_RELEASE = _Archive(
    "io.apicurio:apicurio-registry-app:3.3.3",
    158_577_952,
    "8bc6751c76d963734224b01d5e7f84ccb3cb61c87d3bd77c36c35f10a5cbed63",
)


@contextmanager
def running(folder):
    """Yields its URL. It keeps its schemas in memory."""
    [archive] = jars.provide([_RELEASE], jars.cache() / "jars", "Fetching Apicurio Registry")
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        files.extractall(folder)
    port, management_port = ports.pick(2)
    properties = {
        "quarkus.http.host": HOST,
        "quarkus.http.port": port,
        "quarkus.management.host": HOST,
        "quarkus.management.port": management_port,
        "quarkus.otel.sdk.disabled": "true",
    }
    command = [conda.installed("openjdk=21") / "bin" / "java", "-Xmx512m", "-XX:+UseSerialGC"]
    command += [*(f"-D{name}={value}" for name, value in properties.items())]
    url = f"http://{HOST}:{port}/apis/ccompat/v7"

    def answers():
        with suppress(Exception):
            return SchemaRegistryClient({"url": url, "max.retries": 0}).get_subjects() == []

    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [*command, "-jar", "quarkus-run.jar"], cwd=folder, stdout=log, stderr=log
        )
    try:
        until_listening(process, port, folder / "log")
        eventually(answers)
        yield url
    finally:
        process.kill()
        process.wait()
