"""Finds the Java that runs Kafka and Spark."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from gapless.errors import GaplessError

OLDEST = 17
_FIX = (
    f"Install Java {OLDEST} or later (`apt install default-jre-headless`, "
    f"`brew install openjdk@{OLDEST}`), or set JAVA_HOME to one."
)


def find() -> Path:
    """The `java` of JAVA_HOME or, where that is unset, of PATH: the one that Spark picks too."""
    if home := os.environ.get("JAVA_HOME"):
        found = shutil.which("java", path=Path(home, "bin"))
        if not found:
            raise GaplessError(f"JAVA_HOME is {home}, which has no bin/java. Correct or unset it.")
    elif not (found := shutil.which("java")):
        raise GaplessError(f"Java was not found, and Kafka and Spark need it. {_FIX}")
    java = Path(found).absolute()
    version = _version(java)
    if version is None:
        raise GaplessError(f"{java} does not run. {_FIX}")
    if version < OLDEST:
        raise GaplessError(f"{java} is Java {version}, too old for Kafka and Spark. {_FIX}")
    return java


@cache
def _version(java: Path) -> int | None:
    try:
        answer = subprocess.run([java, "-version"], capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb'version "(?:1\.)?(\d+)', answer.stderr + answer.stdout)  # 1.8 is Java 8
    return int(match[1]) if match else None
