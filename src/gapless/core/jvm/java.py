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
    """The `java` of JAVA_HOME or, where that is unset, of PATH, or the one behind that shim."""
    if home := os.environ.get("JAVA_HOME"):
        found = shutil.which("java", path=Path(home, "bin"))
        if not found:
            raise GaplessError(f"JAVA_HOME is {home}, which has no bin/java. Correct or unset it.")
    elif not (found := shutil.which("java")):
        raise GaplessError(f"Java was not found, and Kafka and Spark need it. {_FIX}")
    java = Path(found).absolute()
    version, program = _ask(java)
    if version is None:
        raise GaplessError(f"{java} does not run. {_FIX}")
    if version < OLDEST:
        raise GaplessError(f"{java} is Java {version}, too old for Kafka and Spark. {_FIX}")
    return program


@cache
def _ask(java: Path) -> tuple[int | None, Path]:
    """Its version, and the program that it runs. With asdf, jenv and on macOS, that is another."""
    command = [str(java), "-XshowSettings:properties", "-version"]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None, java
    text = os.fsdecode(answer.stderr + answer.stdout)
    version = re.search(r'version "(?:1\.)?(\d+)', text)  # 1.8 is Java 8
    home = re.search(r"^ +java\.home = (.+)", text, re.MULTILINE)
    program = home and shutil.which("java", path=Path(home[1], "bin"))
    return int(version[1]) if version else None, Path(program or java)
