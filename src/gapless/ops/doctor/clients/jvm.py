"""Reads the Java clients on Spark's class path from their jars, without starting Spark."""

import html
import os
import re
import subprocess
import zipfile
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from gapless.core.jvm import jars, java
from gapless.errors import GaplessError

_CLASS_PATHS = ("spark.jars", "spark.driver.extraClassPath", "spark.executor.extraClassPath")
_DEFAULT = re.compile(r'<h4><a id="([^"]+)">.*?<th>Default:</th><td>(.*?)</td>', re.DOTALL)
_CONSUMER = "org/apache/kafka/clients/consumer/KafkaConsumer.class"


def pinned(group: str = "spark") -> jars.Jar:
    return next(jar for jar in jars.pinned(group) if jar.name.startswith("kafka-clients-"))


def fetch(jar: jars.Jar) -> Path:
    return jars.provide([jar], jars.cache() / "jars", "Fetching Kafka's Java client")[0]


@cache
def defaults(jar: Path, role: str) -> dict[str, str]:
    """The defaults that the client itself prints. Settings without a default are left out."""
    class_path = os.pathsep.join(map(str, [jar, *_spark_jars().glob("slf4j-api-*.jar")]))
    main = f"org.apache.kafka.clients.{role}.{role.title()}Config"
    command = [str(java.find()), "-XX:TieredStopAtLevel=1", "-cp", class_path, main]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace").stdout
    found = {name: html.unescape(text) for name, text in _DEFAULT.findall(page)}
    if not found:
        raise GaplessError(f"{jar.name} did not list its settings.")
    plain = {name: re.sub(r' \(.*\)$|^class |^""$', "", text) for name, text in found.items()}
    return {name: text for name, text in plain.items() if text not in ("", "null")}


def others(spark: Mapping[str, str], root: Path) -> tuple[dict[str, str], list[str]]:
    """The version of each other Java client by its jar's name, and the jars that did not open."""
    versions, unopened = {}, []
    for jar in (*_spark_jars().glob("*kafka*.jar"), *_listed(spark, root)):
        try:
            if version := _version(jar):
                versions[jar.name] = version
        except (OSError, zipfile.BadZipFile):
            unopened.append(jar.name.partition("?")[0])  # a URL's query may hold a token
    for package in re.findall(r"[^,\s]+", spark.get("spark.jars.packages", "")):
        if package.startswith("org.apache.kafka:kafka-clients:"):
            versions["spark.jars.packages"] = package.rpartition(":")[2]
        else:
            unopened.append(package)
    return versions, unopened


def _spark_jars() -> Path:
    spec = find_spec("pyspark")
    installed = Path(spec.origin).parent if spec and spec.origin else Path()
    return Path(os.environ.get("SPARK_HOME") or installed) / "jars"


def _listed(spark: Mapping[str, str], root: Path) -> Iterator[Path]:
    for setting in _CLASS_PATHS:
        for entry in spark.get(setting, "").split("," if setting == "spark.jars" else os.pathsep):
            text = entry.strip()
            path = root / (unquote(text.removeprefix("file:")) if "file:" in text else text)
            if "*" in path.name:
                yield from sorted(p for p in path.parent.glob(path.name) if p.suffix == ".jar")
            elif not path.is_dir():
                yield path


def _version(jar: Path) -> str | None:
    """The version of the client in a jar, even in a fat jar, unless it has been relocated."""
    with zipfile.ZipFile(jar) as archive:
        held = set(archive.namelist())
        if _CONSUMER not in held:
            return None
        name = "kafka/kafka-version.properties"
        match = re.search(rb"^version=([\w.-]+)", archive.read(name) if name in held else b"", re.M)
        return match[1].decode() if match else "an unknown version"
