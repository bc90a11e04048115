"""Programs from conda-forge, in environments that are made once and kept in the cache."""

import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

from gapless.core import locks
from gapless.core.jvm import jars
from tests.servers import missing


def installed(*specs: str) -> Path:
    """The prefix of an environment that has these packages, such as "postgresql=18"."""
    folder = jars.cache() / "conda"
    prefix = folder / quote("_".join(sorted(specs)), safe="").replace("%", "-")
    complete = prefix / ".complete"  # an environment cannot be made elsewhere and then moved
    if complete.exists():
        return prefix
    if not (micromamba := shutil.which("micromamba")):
        missing(f"micromamba is not installed, and this test needs {', '.join(specs)} from it.")
    with locks.holding(folder / ".lock"):
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            places = ["--root-prefix", folder / ".root", "--prefix", prefix]
            channel = ["--override-channels", "--channel", "conda-forge"]
            command = [micromamba, "create", "--yes", "--quiet", *places, *channel, *specs]
            made = subprocess.run(command, capture_output=True, text=True)
            assert made.returncode == 0, made.stdout + made.stderr
            complete.touch()
    return prefix
