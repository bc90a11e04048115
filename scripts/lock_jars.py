"""Rewrite src/gapless/core/jvm/jars.lock from the versions below. Needs Maven (`mvn`)."""

import hashlib
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

LOCK = Path(__file__).parents[1] / "src" / "gapless" / "core" / "jvm" / "jars.lock"
SPARK = version("pyspark")

WITH_DEPENDENCIES = {
    "broker": ["org.apache.kafka:kafka_2.13:4.4.0"],
    "cassandra": ["org.apache.cassandra:cassandra-all:5.0.9"],
    "debezium": [
        "org.apache.kafka:connect-runtime:4.4.0",
        "io.debezium:debezium-connector-postgres:3.7.1.Final",
        "io.apicurio:apicurio-registry-utils-converter:2.6.13.Final",
        "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5",
    ],
    # The oldest Kafka that Gapless accepts, and the one before it. Both bring their ZooKeeper.
    "kafka-2.7": ["org.apache.kafka:kafka_2.13:2.7.2"],
    "kafka-2.8": ["org.apache.kafka:kafka_2.13:2.8.2"],
}
ALONE = {
    "broker": ["org.apache.logging.log4j:log4j-slf4j-impl:2.25.5"],
    "metrics": ["io.prometheus.jmx:jmx_prometheus_javaagent:1.0.1"],
    # PySpark's wheel holds the rest. The client and the pool follow the connector's own POM.
    "spark": [
        f"org.apache.spark:spark-sql-kafka-0-10_2.13:{SPARK}",
        f"org.apache.spark:spark-token-provider-kafka-0-10_2.13:{SPARK}",
        f"org.apache.spark:spark-avro_2.13:{SPARK}",
        f"org.apache.spark:spark-protobuf_2.13:{SPARK}",
        "org.apache.kafka:kafka-clients:3.9.2",
        "org.apache.commons:commons-pool2:2.13.1",
        "org.postgresql:postgresql:42.7.15",
        "org.mariadb.jdbc:mariadb-java-client:3.5.11",
    ],
}

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>gapless</groupId><artifactId>lock</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
DEPENDENCY = """<dependency>
<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
<exclusions>{}</exclusions></dependency>"""
EVERYTHING = "<exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>"


def resolve(group: str, folder: Path) -> list[str]:
    wanted = [(name, "") for name in WITH_DEPENDENCIES.get(group, [])]
    wanted += [(name, EVERYTHING) for name in ALONE.get(group, [])]
    dependencies = (DEPENDENCY.format(*name.split(":"), excluded) for name, excluded in wanted)
    (folder / "pom.xml").write_text(POM.format("".join(dependencies)))
    options = ["-DincludeScope=runtime", "-Dmdep.useRepositoryLayout", "-DoutputDirectory=jars"]
    subprocess.run(["mvn", "-q", "dependency:copy-dependencies", *options], cwd=folder, check=True)
    lines = []
    for jar in (folder / "jars").rglob("*.jar"):
        *owner, artifact, release, name = jar.relative_to(folder / "jars").parts
        if name != f"{artifact}-{release}.jar":
            continue  # a classifier marks native code for one platform, which all can do without
        content = jar.read_bytes()
        coordinates = f"{'.'.join(owner)}:{artifact}:{release}"
        lines.append(f"{group} {coordinates} {len(content)} {hashlib.sha256(content).hexdigest()}")
    return sorted(lines)


def main() -> None:
    lines = ["# Written by scripts/lock_jars.py: group, Maven coordinates, bytes, SHA-256."]
    for group in sorted(WITH_DEPENDENCIES | ALONE):
        with tempfile.TemporaryDirectory() as folder:
            lines += resolve(group, Path(folder))
    LOCK.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
