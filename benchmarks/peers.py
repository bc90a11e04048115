"""Installs the systems that the benchmarks compare with, each apart from Gapless's libraries."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
PEERS = REPOSITORY / ".venv" / "peers"
_POM = """<project><modelVersion>4.0.0</modelVersion><groupId>gapless</groupId>
<artifactId>peer</artifactId><version>0</version><dependencies>{}</dependencies>
<repositories><repository><id>confluent</id><url>file:///none</url></repository></repositories>
</project>"""  # Debezium names Confluent's repository, and needs nothing from it
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)


def environment() -> dict[str, str]:
    """This process's variables, less those that would lead a peer to its Python or its Spark."""
    ours = ("PYTHONPATH", "PYSPARK_", "SPARK_HOME")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def python_with(folder: Path, requirement: str | Path) -> Path:
    """Makes a virtual environment in the folder, and returns its Python."""
    python = folder / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [python, "-m", "pip", "-q", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", requirement], env=environment(), check=True)
    return python


def copy_jars(folder: Path, artifacts: Iterable[str], *options: str) -> Path:
    """Copies Maven artifacts and their dependencies into the folder, and returns it."""
    folder.mkdir(parents=True, exist_ok=True)
    pom = PEERS / "pom.xml"
    pom.write_text(_POM.format("".join(_DEPENDENCY.format(*each.split(":")) for each in artifacts)))
    options += ("-DincludeScope=runtime", f"-DoutputDirectory={folder}")
    subprocess.run(["mvn", "-q", "-f", pom, "dependency:copy-dependencies", *options], check=True)
    return folder
