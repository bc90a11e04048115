"""The JVM that this process has started. Asking about it imports no Spark."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from gapless.core.forks import PerProcess


@dataclass
class Jvm:
    process: Callable[[], "subprocess.Popen[bytes] | None"] = lambda: None
    stop: Callable[[], None] = lambda: None


own = PerProcess(Jvm)
"""This process's JVM. A forked child may use its parent's, but cannot watch or stop it."""


def has_died() -> bool:
    process = own.get().process()
    return process is not None and process.poll() is not None


def stop() -> None:
    own.get().stop()
